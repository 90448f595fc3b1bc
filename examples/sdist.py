"""Fetch and unpack a project's source distribution, from wherever pip finds packages."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def download(project: str, version: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-q", "--no-deps", "--ignore-requires-python", "--no-binary", project, "-d", scratch]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{project}=={version}"], check=True)
        with tarfile.open(next(Path(scratch).iterdir())) as archive:
            archive.extractall(Path(scratch, "unpacked"), filter="data")
        shutil.copytree(next(Path(scratch, "unpacked").iterdir()), folder, symlinks=True)
