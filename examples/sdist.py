"""Fetch a project's source distribution from PyPI, or from the index that PIP_INDEX_URL names."""

import io
import os
import re
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen


def download(project: str, version: str, folder: Path) -> None:
    page = f"{os.environ.get('PIP_INDEX_URL', 'https://pypi.org/simple').rstrip('/')}/{project}/"
    with urlopen(page, timeout=60) as index:
        link = re.search(rf'href="([^"]*{project}-{re.escape(version)}\.tar\.gz)', index.read().decode(), re.IGNORECASE)
    if link is None:
        raise SystemExit(f"{project} {version} has no source distribution")
    with urlopen(urljoin(page, link[1]), timeout=60) as response:
        packed = io.BytesIO(response.read())
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=packed) as archive, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive.extractall(scratch, filter="data")
        next(Path(scratch).iterdir()).rename(folder)
