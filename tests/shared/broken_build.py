"""python -m shared.broken_build: shows that takeovers.py catches a build with no retry check.

Such a build runs a call again when its owner died between the effect and the reply.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RETRY_CHECK = "*is_answered = answer.call == s->request.call;"
# Of a second enqueue, a second put of a key, and a second ack.
SIGNS = ("these were doubled", "ConflictError", "StaleDeliveryError")


def build(folder):
    source, packages = folder / "source", folder / "packages"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.so"))
    serving = source / "csrc/share/serving.c"
    before, after = serving.read_text().split(RETRY_CHECK)
    serving.write_text(before + after)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, packages, source], check=True)
    return packages


def main():
    with tempfile.TemporaryDirectory() as temporary:
        path = os.pathsep.join(map(str, [build(Path(temporary)), ROOT / "tests"]))
        soak = [sys.executable, "-m", "shared.soak", "200", "1"]
        run = subprocess.run(
            soak, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
        )
    if run.returncode == 0 or not any(sign in run.stderr for sign in SIGNS):
        sys.exit(f"A build with no retry check was not caught:\n{run.stdout}{run.stderr}")
    print(run.stderr, "A build with no retry check was caught, as above.", sep="")


if __name__ == "__main__":
    main()
