"""A diff for a terminal: in colour, through the pager that git would use."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from eventplan.frontends.cli.terminal import escaped, styled
from eventplan.vcs.git import run_git

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_BARS = re.compile(r"(?<=\d )(\+*)(-*)$")
_NOT_FOUND = 127


def _coloured(diff: str) -> Iterator[str]:
    part = "summary"
    for line in map(escaped, diff.removesuffix("\n").split("\n")):
        if line.startswith("diff --git "):
            part = "header"
        elif line.startswith("@@ "):
            part = "hunk"
        if part == "summary":
            yield _BARS.sub(lambda bars: styled(bars[1], "green") + styled(bars[2], "red"), line)
        else:
            yield styled(line, "bold" if part == "header" else _STYLES.get(line[:1]))


def page_diff(diff: bytes, root: Path) -> None:
    if not diff:
        return
    text = "".join(f"{line}\n" for line in _coloured(diff.decode(errors="replace")))
    data = text.encode(sys.stdout.encoding, "replace")
    pager = os.fsdecode(run_git(root, "var", "GIT_PAGER").stdout)
    # Ctrl-C is the pager's, to stop a search with.
    signal.signal(signal.SIGINT, lambda *_: None)
    env = {"LESS": "FRX", "LV": "-c", **os.environ}
    if subprocess.run(pager.strip() or "cat", shell=True, input=data, env=env).returncode == _NOT_FOUND:
        sys.stdout.buffer.write(data)
