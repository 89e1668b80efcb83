"""What the runners share: fetching source packages, and running their tests off the network."""

import os
import subprocess
import sys
import tarfile
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path

HERE = Path(__file__).resolve().parent
OPTIONS = "-q -p marks -o addopts= -o log_cli=false --timeout 180 --tb short -rfExs"

# The tests dial fixed ports of localhost, and must not reach whatever else listens there.
ISOLATED = "--isolated"
ISOLATE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def download_from_debian(folder: Path, release: str, package: str, version: str) -> Path:
    """Its authors' archive, from the system's mirror. The system's own lists stay as they are."""
    ask = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    if not (mirrors := subprocess.check_output(ask, text=True).split()):
        sys.exit(f"{package} comes from Debian, and apt knows no mirror of it.")
    (folder / "lists").mkdir(parents=True, exist_ok=True)
    (folder / "sources.list").write_text(f"deb-src {mirrors[0]} {release} main\n")
    places = {
        "Etc::sourcelist": folder / "sources.list",
        "Etc::sourceparts": "-",
        "State::lists": folder / "lists",
        "Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={place}" for name, place in places.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "source", "--tar-only", package], cwd=folder, check=True)
    return folder / f"{package}_{version}.orig.tar.gz"


class Suites:
    """Those that `folder` lists in its `suites.toml`, at the versions of its `requirements.txt`."""

    def __init__(self, folder: Path, work: str) -> None:
        self.folder, self.work = folder, HERE.parent / "build" / work
        self.python = self.work / "venv" / "bin" / "python"
        self.tables = tomllib.loads((folder / "suites.toml").read_text("utf-8"))
        words = (folder / "requirements.txt").read_text().split()
        self.versions = dict(word.split("==") for word in words if "==" in word)
        for suite, table in self.tables.items():
            if "debian" in table:
                self.versions[suite] = table["debian"]["version"]

    def source_of(self, suite: str) -> Path:
        """A suite with no package is the standard library's."""
        if suite not in self.versions:
            return self.work
        return self.work / f"{suite.replace('-', '_')}-{self.versions[suite]}"

    def fetch(self, suites: list[str]) -> None:
        pip = [self.python, "-m", "pip", "--disable-pip-version-check", "--quiet"]
        if not self.python.exists():
            subprocess.run([sys.executable, "-m", "venv", self.work / "venv"], check=True)
        subprocess.run([*pip, "install", "-r", self.folder / "requirements.txt"], check=True)
        for suite in suites:
            if (source := self.source_of(suite)).exists():
                continue
            if debian := self.tables[suite].get("debian"):
                file = download_from_debian(self.work / "apt", **debian)
            else:
                wanted = ["--no-deps", "--no-binary", suite, f"{suite}=={self.versions[suite]}"]
                subprocess.run([*pip, "download", "--dest", self.work, *wanted], check=True)
                file = Path(f"{source}.tar.gz")
            with tarfile.open(file) as archive:
                archive.extractall(self.work, filter="data")

    def pytest(self, suite: str, plugin: str, environment: Mapping[str, str]) -> bool:
        path = filter(None, [str(self.folder), str(HERE), environment.get("PYTHONPATH")])
        ours = {
            "PYTHONPATH": os.pathsep.join(path),
            "SPILLQ_SUITES": str(self.folder / "suites.toml"),
            "SPILLQ_SUITE": suite,
        }
        arguments = [*OPTIONS.split(), "--disable-warnings", "-p", plugin]
        done = subprocess.run(
            [self.python, "-m", "pytest", *arguments, *self.tables[suite]["tests"].split()],
            cwd=self.source_of(suite),
            env={**environment, **ours},
        )
        return done.returncode == 0

    def failures(self, passes: Callable[[str], bool]) -> list[str]:
        """Runs those that the command line names, or all, in a copy of this program."""
        suites = [each for each in sys.argv[1:] if each != ISOLATED] or list(self.tables)
        if unknown := set(suites) - set(self.tables):
            sys.exit(f"There is no suite {min(unknown)!r}. There are {', '.join(self.tables)}.")
        if ISOLATED not in sys.argv:
            self.fetch(suites)
            again = [*ISOLATE, sys.executable, sys.argv[0], ISOLATED, *suites]
            sys.exit(subprocess.run(again).returncode)
        failed = []
        for suite in suites:
            print(f"==== {suite} {self.versions.get(suite, '')}", flush=True)
            if not passes(suite):
                failed.append(suite)
        return failed
