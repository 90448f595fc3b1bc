"""Installing and testing a JavaScript project, with npm, pnpm or Yarn."""

import posixpath
import re

from eventplan.toolchains.base import Folder, Recipe, dig, table_in, texts_in, within

INSTALL_SCRIPTS = "preinstall", "install", "postinstall", "prepublish", "prepare"
DEPENDENCIES = "dependencies", "devDependencies", "optionalDependencies"
# They set up git's hooks or patch other packages, and read none of the project's own code.
_BUILDS_NOTHING = re.compile(r"(npx |is-ci \|\| )?(husky|lefthook|simple-git-hooks|patch-package|only-allow)[\w ./|-]*")
_RUNS_THE_MEMBERS = re.compile(r"--workspaces|\s-ws\b|\s-r\b|--recursive|workspaces (run|foreach)|\b(turbo|lerna|nx)\b")


def _package(folder: Folder, member: str) -> dict[str, object]:
    return folder.data(posixpath.join(member, "package.json"))


def _has_tests(folder: Folder, member: str) -> bool:
    script = dig(_package(folder, member), "scripts", "test")
    return isinstance(script, str) and "no test specified" not in script


def _local(folder: Folder, members: list[str], copies: bool) -> list[str]:
    """With `copies`, a `file:` dependency is copied, and not linked to."""
    found = []
    packages = ["", *members]
    for member in packages:  # grows as path dependencies are found
        package = _package(folder, member)
        scripts = [script for name, script in table_in(package, "scripts").items() if name in INSTALL_SCRIPTS]
        if not all(_BUILDS_NOTHING.fullmatch(str(script)) for script in scripts):
            found.append(member or ".")
        for wanted in (str(one) for key in DEPENDENCIES for one in table_in(package, key).values()):
            if named := re.fullmatch(r"(file:|link:|portal:|(?=\.))(.+)", wanted):
                path = posixpath.normpath(posixpath.join(member, named[2]))
                if path not in packages and path != ".":
                    packages.append(path)
                is_archive = folder.has(path)
                if is_archive or (copies and named[1] in ("file:", "")):
                    found.append(path)
    if any(
        dig(one, "injected")
        for member in packages
        for one in table_in(_package(folder, member), "dependenciesMeta").values()
    ):
        found += members
    return found


def _checks(folder: Folder, members: list[str], program: str) -> list[str]:
    checks = [f"{program} test"] if _has_tests(folder, "") else []
    if checks and _RUNS_THE_MEMBERS.search(str(dig(_package(folder, ""), "scripts", "test"))):
        return checks
    tested = [member for member in members if _has_tests(folder, member)]
    # The same line then also tests a member that is added later.
    if tested and program != "yarn" and not any("no test specified" in str(_package(folder, one)) for one in members):
        return [
            *checks,
            {"npm": "npm test --workspaces --if-present", "pnpm": "pnpm -r --if-present run test"}[program],
        ]
    return [*checks, *(within(member, f"{program} test") for member in tested)]


def _members(folder: Folder) -> list[str]:
    package = _package(folder, "")
    return folder.members(
        "package.json", texts_in(package, "workspaces") or texts_in(package, "workspaces", "packages")
    )


def npm(folder: Folder) -> Recipe:
    members = _members(folder)
    locked = folder.has("package-lock.json") or folder.has("npm-shrinkwrap.json")
    install = "npm ci" if locked else "npm install --no-package-lock"
    copies = bool(re.search(r"install-links\s*=\s*true", folder.text(".npmrc")))
    return Recipe(install, _checks(folder, members, "npm"), _local(folder, members, copies))


def pnpm(folder: Folder) -> Recipe:
    listed = re.search(r"(?m)^packages:(.*\n?(?:[ \t#-].*\n?|\r?\n)*)", folder.text("pnpm-workspace.yaml"))
    words = re.findall(r"[^][,\s]+", re.sub(r"(^|\s)#.*", "", listed[1])) if listed else []
    members = folder.members("package.json", [word.strip("'\"") for word in words if word != "-"])
    install = "pnpm install --frozen-lockfile" if folder.has("pnpm-lock.yaml") else "pnpm install --no-lockfile"
    return Recipe(install, _checks(folder, members, "pnpm"), _local(folder, members, copies=True))


def yarn(folder: Folder) -> Recipe:
    members = _members(folder)
    install = (
        "yarn install --immutable" if "__metadata:" in folder.text("yarn.lock") else "yarn install --frozen-lockfile"
    )
    return Recipe(install, _checks(folder, members, "yarn"), _local(folder, members, copies=True))
