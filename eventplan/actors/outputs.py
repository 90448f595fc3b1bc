"""Reading the values that a command wrote to EVENTPLAN_OUTPUT."""

from pathlib import Path

from eventplan.domain.errors import ValidationError, did_you_mean
from eventplan.domain.ids import Values
from eventplan.domain.values import MAX_VALUE_BYTES

# Each line also holds its name.
_MAX_FILE_BYTES = 16 << 20


def read_outputs(file: Path, declared: list[str]) -> Values | None:
    if not file.is_file():
        return None
    with file.open("rb") as reader:
        raw = reader.read(_MAX_FILE_BYTES + 1)
    too_large = ValidationError(f"its outputs are past the limit of {MAX_VALUE_BYTES:,} bytes", "pass a file instead.")
    if len(raw) > _MAX_FILE_BYTES:
        raise too_large
    values: Values = {}
    for number, line in enumerate(_decoded(raw).split("\n"), 1):
        if not line.strip():
            continue
        name, sign, value = line.removesuffix("\r").partition("=")
        if not sign or "\0" in line:
            raise ValidationError(f"line {number} of EVENTPLAN_OUTPUT is not NAME=VALUE", "give each item a line.")
        if (name := name.strip()) not in declared:
            hint = did_you_mean(name, declared) or "add it to the subplan's `outputs`."
            raise ValidationError(f'it gave the output "{name[:80]}", which `outputs` does not name', hint)
        values.setdefault(name, []).append(value)
    if sum(len(item.encode()) + 1 for items in values.values() for item in items) > MAX_VALUE_BYTES:
        raise too_large
    return values or None


def _decoded(raw: bytes) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValidationError("EVENTPLAN_OUTPUT is not UTF-8", "write it as UTF-8.") from None
