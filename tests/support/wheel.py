"""Build nightfuse's wheel and install it into a folder, for tests that must not depend on the checkout."""

import compileall
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]


def install_wheel(folder):
    """Return `folder` with the wheel unpacked into it. On PYTHONPATH, it takes precedence over the checkout."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    compileall.compile_dir(folder, quiet=2)  # pip does this too.
    return folder
