"""Telling the parts of git's config that open a remote from those that only describe the project."""

import re

# Settings that are, or lead to, a credential.
_KEY = re.compile(
    r"""credential\..*
    | core\.(askpass|sshcommand)
    | http\.(.*\.)?(extraheader|cookiefile|ssl(key|cert)|proxyssl(key|cert))
    | .*\.[^.]*(token|pass(word|wd|phrase)?|secret|apikey|auth|credentials?)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# Over ssh, a user's name alone is no credential. Over HTTP it may be a token.
_USER = re.compile(r"(?<=http://)[^/\s]*@|(?<=https://)[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@", re.IGNORECASE)


def is_credential(key: str) -> bool:
    return bool(_KEY.fullmatch(key) or _USER.search(key))


def without_users(value: str) -> str:
    """With the user and the password taken out of each URL."""
    return _USER.sub("", value)


def without_credentials(environment: dict[str, str], wanted: list[str]) -> dict[str, str]:
    """git also takes config from variables. Those that are `wanted` stay as they are."""
    changed: dict[str, str] = {}
    for name in [name for name in environment if name.startswith("GIT_CONFIG_KEY_")]:
        value_name = name.replace("KEY", "VALUE")
        if name in wanted or value_name in wanted:
            continue
        if is_credential(environment[name]):
            # git wants every number up to GIT_CONFIG_COUNT.
            changed |= {name: "eventplan.withheld", value_name: "true"}
        elif value_name in environment:
            changed[value_name] = without_users(environment[value_name])
    if "GIT_CONFIG_PARAMETERS" in environment and "GIT_CONFIG_PARAMETERS" not in wanted:
        settings = re.findall(r"(?:'[^']*'|\\.|[^\s'])+", environment["GIT_CONFIG_PARAMETERS"])
        harmless = [one for one in settings if not is_credential(re.split("['=]", one.lstrip("'"))[0])]
        changed["GIT_CONFIG_PARAMETERS"] = without_users(" ".join(harmless))
    return environment | changed
