"""How often a merge by syntax gives what people committed, on the files that conflict in real merges.

    python tools/merge_study.py [--merges N] [--keep FOLDER] REPOSITORY...

A file counts if git's merge of the two parents has a conflict in its content, whatever its language. Two files are the
same if they have the same lines, in any order, but for blank lines and trailing commas. A file in which people wrote
a line that neither side had is rewritten, and says nothing of whether a merge of it is right. Of those that are as
committed, some also have the same order. Of the others, people took one side's file whole for some. `--keep` writes
out the versions of each file that was settled another way than people did.
"""

import argparse
import os
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from eventplan.vcs.merge.syntax.merging import merge_by_syntax


def git(repository, *arguments, env=None):
    return subprocess.run(["git", "-C", repository, *arguments], capture_output=True, env=env).stdout


def conflicted_files(repository, limit):
    """Each one's merge and path; its base, ours and theirs; and what was committed."""
    objects = os.fsdecode(git(repository, "rev-parse", "--path-format=absolute", "--git-path", "objects")).strip()
    merges = git(repository, "rev-list", "--min-parents=2", "--max-parents=2", "--parents", f"-{limit}", "HEAD")
    with tempfile.TemporaryDirectory() as scratch:
        # What git writes as it merges stays out of the repository.
        env = os.environ | {"GIT_OBJECT_DIRECTORY": scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
        for merge, *parents in map(str.split, merges.decode().splitlines()):
            stages = defaultdict(dict)
            for row in git(repository, "merge-tree", "--write-tree", "--no-messages", "-z", *parents, env=env).split(
                b"\0"
            )[1:]:
                about, _, path = os.fsdecode(row).partition("\t")
                if path:
                    stages[path][about[-1]] = about.split()[1]
            for path, blobs in stages.items():
                if {"2", "3"} <= blobs.keys():
                    names = *(blobs.get(stage) for stage in "123"), f"{merge}:{path}"
                    yield merge, path, [git(repository, "cat-file", "blob", n, env=env) if n else b"" for n in names]


def lines_of(text):
    return Counter(in_order(text))


def in_order(text):
    return list(filter(None, (line.rstrip().removesuffix(b",") for line in text.splitlines())))


def study(files, keep):
    counts = Counter()
    for merge, path, (*sides, committed) in files:
        counts["files"] += 1
        if (result := merge_by_syntax(path, *sides)) is not None:
            counts["settled"] += 1
            is_rewritten = bool(lines_of(committed).keys() - lines_of(b"\n".join(sides[1:])).keys())
            same = lines_of(result) == lines_of(committed)
            counts["right"] += same
            if not is_rewritten:
                counts["judged"] += 1
                counts["same"] += same
                counts["in order"] += in_order(result) == in_order(committed)
                counts["one side"] += not same and committed in sides[1:]
            if keep and not (same or is_rewritten):
                (folder := keep / f"{merge[:10]}-{path.replace('/', '-')}").mkdir(parents=True, exist_ok=True)
                for name, text in zip(
                    ("base", "ours", "theirs", "committed", "result"), (*sides, committed, result), strict=True
                ):
                    (folder / name).write_bytes(text)
    return counts


def row(name, counts):
    files, settled, judged, same = (counts[key] for key in ("files", "settled", "judged", "same"))
    shares = f"{same / (judged or 1):.0%} | {counts['right'] / (files or 1):.0%}"
    more = f"{counts['in order']:,} | {counts['one side']:,}"
    return f"| {name} | {files:,} | {settled:,} | {judged:,} | {same:,} | {shares} | {more} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repositories", nargs="+")
    parser.add_argument("--merges", type=int, default=100_000, help="the latest so many of each")
    parser.add_argument("--keep", type=Path)
    options, total = parser.parse_args(), Counter()
    print("| Project | Conflicts | Settled | Not rewritten | As committed | Of those | Of all | In order | One side |")
    print("|---" * 9 + "|")
    for repository in options.repositories:
        total += (counts := study(conflicted_files(repository, options.merges), options.keep))
        print(row(repository, counts), flush=True)
    print(row("All", total))


if __name__ == "__main__":
    main()
