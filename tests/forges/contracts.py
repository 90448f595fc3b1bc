"""Holding a stand-in, and what eventplan asks of it, to the forge's own OpenAPI description.

A stand-in gives only the fields that eventplan reads. So none is required of an answer, but each must be known.
"""

import fcntl
import json
import re
import subprocess
import sys
import tarfile
from functools import cache
from pathlib import Path

import jsonschema

GITHUB = "@octokit/openapi@24.0.0"


@cache
def github():
    """Downloaded once into the tests' environment."""
    folder = Path(sys.prefix, "github-openapi")
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "api.json").exists():
            name = subprocess.check_output(["npm", "pack", "-s", GITHUB], cwd=folder, text=True).strip()
            with tarfile.open(folder / name) as archive:
                content = archive.extractfile("package/generated/api.github.com.json").read()
            (folder / "draft").write_bytes(content)
            (folder / "draft").rename(folder / "api.json")
            (folder / name).unlink()
    return Contract(json.loads((folder / "api.json").read_text()))


class Contract:
    def __init__(self, description):
        self._description = description
        # Those with the fewest variables first. Only a branch's name may hold a slash.
        paths = sorted(description["paths"], key=lambda path: (-path.count("/"), path.count("{")))
        patterns = (re.sub(r"\{\w+\}", "[^/]+", path.replace("{branch}", ".+")) for path in paths)
        self._paths = [(re.compile(pattern), path) for pattern, path in zip(patterns, paths, strict=True)]

    def _resolved(self, thing):
        while "$ref" in thing:
            found = self._description
            for key in thing["$ref"].split("/")[1:]:
                found = found[key]
            thing = found
        return thing

    def _faults(self, schema, value, where, is_whole):
        schema = self._resolved(schema)
        if value is None:
            return [] if schema.get("nullable") else [f"{where} cannot be null"]
        choices = schema.get("oneOf") or schema.get("anyOf")
        if choices and "properties" not in schema:
            return min((self._faults(one, value, where, is_whole) for one in choices), key=len)
        properties = dict(schema.get("properties", {}))
        for part in map(self._resolved, schema.get("allOf", ())):
            properties |= part.get("properties", {})
        plain = {key: schema[key] for key in ("type", "enum", "maxLength") if key in schema}
        faults = [f"{where}: {error.message}" for error in jsonschema.Draft4Validator(plain).iter_errors(value)]
        if isinstance(value, list) and "items" in schema:
            for item in value:
                faults += self._faults(schema["items"], item, f"{where}[]", is_whole)
        if isinstance(value, dict) and properties:
            faults += [f"{where} lacks {key}" for key in schema.get("required", ()) if is_whole and key not in value]
            for key, item in value.items():
                known = key in properties
                faults += (
                    self._faults(properties[key], item, f"{where}.{key}", is_whole)
                    if known
                    else [f"{where} has no {key}"]
                )
        return faults

    def faults(self, method, route, query, body, given):
        """What the description does not allow, of one request and its answer."""
        operations = (self._description["paths"][path] for pattern, path in self._paths if pattern.fullmatch(route))
        operation = next((one[method.lower()] for one in operations if method.lower() in one), None)
        if operation is None:
            return [f"there is no {method} {route}"]
        known = {self._resolved(one)["name"] for one in operation.get("parameters", ())}
        faults = [f"no parameter {name}" for name in query if name not in known]
        if body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            faults += self._faults(schema, json.loads(body), "the request", True)
        status, _, content = given
        if status < 400 and str(status) not in operation["responses"]:
            faults.append(f"it never answers {status}")
        elif status < 300:
            schema = self._resolved(operation["responses"][str(status)])["content"]["application/json"]["schema"]
            faults += self._faults(schema, json.loads(content), "the answer", False)
        return [f"{method} {route}: {fault}" for fault in faults]
