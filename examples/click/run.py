"""Four real codemods at once on click 7.1.2, with click's own tests as the check.

    python examples/click/run.py FOLDER

The first plan breaks a test, so it is not applied and its culprit is named. The second passes, and is applied.
"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from sdist import download  # noqa: E402

TOOLS = ["ruff==0.17.8", "codespell==2.4.3", "pytest==9.2.0"]


def fetch(folder: Path) -> Path:
    """Put click in FOLDER/click, and install the tools. Returns the folder of their programs."""
    if folder.exists():
        sys.exit(f"{folder} already exists; name a new folder.")
    download("click", "7.1.2", folder / "click")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "tools"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "tools/bin/python"]
    subprocess.run([*pip, "install", "-q", *TOOLS], check=True)
    return folder / "tools/bin"


def main(folder: Path) -> None:
    os.environ["PATH"] = f"{fetch(folder)}:{os.environ['PATH']}"
    for plan, expected in (("breaks.toml", 1), ("passes.toml", 0)):
        print(f"\n$ eventplan run {plan} --apply", flush=True)
        command = [sys.executable, "-m", "eventplan", "-C", folder / "click", "run", HERE / plan, "--apply"]
        if (code := subprocess.run(command).returncode) != expected:
            sys.exit(f"{plan} ended with exit code {code}, not {expected}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve()) if len(sys.argv) == 2 else sys.exit(__doc__)
