"""What is too large is refused quickly, in little memory, and spoils nothing."""

import json
import os
import subprocess
import sys
import zipfile
import zlib
from hashlib import sha1

import pytest

from tests.support import EVENTPLAN, states


def peak_megabytes(repo, *arguments, code=0):
    """Of the command or any of its children. A small launcher, since a child starts at the size of its parent."""
    launcher = "import resource as r, subprocess as s, sys; code = s.call(sys.argv[1:], stdout=2); "
    launcher += "print(code, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // (1024 if sys.platform == 'linux' else 2**20))"
    command = [sys.executable, "-c", launcher, *EVENTPLAN, *map(str, arguments)]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True)
    assert (int(done.stdout.split()[0]), "Traceback" in done.stderr) == (code, False), done.stderr[-2000:]
    return int(done.stdout.split()[1])


def test_plans_that_each_include_the_next_twice(repo):
    for number in range(20):
        entry = {"plan": f"{number + 1}.json"} if number < 19 else {"run": "true"}
        repo.write({f"{number}.json": json.dumps({"subplans": {"a": entry, "b": entry}})})
    assert peak_megabytes(repo, "run", "0.json", code=2) < 75, "it was refused before it was written out"
    assert "100,000 subplans" in repo.cli("validate", "0.json", code=2).stderr


@pytest.mark.timeout(60)
def test_a_subplan_that_spawns_two_copies_of_itself(repo):
    line = 'cp twice.json "$EVENTPLAN_SPAWN"'
    repo.write({"twice.json": json.dumps({"subplans": {"x": {"run": line}, "y": {"run": line}}})})
    status = repo.run({"bomb": line, "other": "touch other"})
    assert (status.state, states(status)["other"], len(status.subplans) < 1000) == ("errored", "merged", True)
    assert any("limit of 32 levels" in (sub.error or "") for sub in status.subplans)


@pytest.mark.parametrize("member", ["manifest.json", "events.jsonl", f"objects/{'0' * 40}"])
def test_an_archive_that_unpacks_to_blanks(repo, tmp_path, member):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        if member != "manifest.json":
            archive.writestr("manifest.json", json.dumps({"format": 1, "plan": "p", "head": ""}))
        if member != "events.jsonl":
            archive.writestr("events.jsonl", "")
        with archive.open(member, "w") as file:
            file.writelines([b" " * 2**20] * 400)
    assert peak_megabytes(repo, "import", tmp_path / "bomb.zip", code=1) < 250


def test_an_archive_whose_folders_each_hold_the_next_twice(repo, tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        mode, body, kind = b"100644", b"", b"blob"
        for _ in range(40):
            name = sha1(raw := b"%s %d\0%s" % (kind, len(body), body))
            archive.writestr(f"objects/{name.hexdigest()}", zlib.compress(raw))
            body = b"".join(b"%s %s\0%s" % (mode, child, name.digest()) for child in (b"a", b"b"))
            mode, kind = b"40000", b"tree"
        archive.writestr("manifest.json", json.dumps({"format": 1, "plan": "p", "head": ""}))
        created = next(iter(repo.project.events(repo.run({"a": "true"}).id))).data | {"base": name.hexdigest()}
        event = ["p", 1, "plan_created", None, "", None, json.dumps(created), ""]
        archive.writestr("events.jsonl", json.dumps(event))
    assert "5,000,000 files" in repo.cli("import", tmp_path / "bomb.zip", code=1).stderr


def test_two_edits_of_a_huge_text_file(repo, tmp_path):
    repo.sh("yes 'a line of text' | head -c 110000000 > huge")
    edits = "-c", "echo end >> huge", "-c", "printf A | dd of=huge conv=notrunc; echo small > b.txt"
    peaks = [peak_megabytes(repo, "run", *edits, code=3)]
    assert [(item.path, item.kind) for item in repo.project.status().conflicts] == [("huge", "binary")]
    peaks.append(peak_megabytes(repo, "resolve", "--take", "2"))
    peaks.append(peak_megabytes(repo, "report", "-o", tmp_path / "report.html"))
    peaks.append(peak_megabytes(repo, "apply"))
    assert max(peaks) < 100
    assert "Binary files a/huge and b/huge differ" in (patch := repo.cli("diff").stdout) and "+small" in patch
    assert (repo.sh("head -c 6 huge"), os.path.getsize(repo / "huge")) == ("A line", 110000000)
    assert "100 MiB" in repo.cli("why", "huge:1", code=2).stderr
