"""What went into a result, so that a reader can tell whether theirs is the same."""

import hashlib
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

import spillq
from spillq.lab._run.model import Provenance
from spillq.lab._workload.definition import Workload

PACKAGE = Path(spillq.__file__).parent
BUILT_FROM = PACKAGE / "lab" / "COMMIT"  # written by setup.py


def of(
    sources: Mapping[str, Path | None], workloads: Sequence[Workload], trace: Path | None
) -> Provenance:
    code = hashlib.sha256()
    for path in sorted(path for end in ("py", "so") for path in PACKAGE.rglob(f"*.{end}")):
        code.update(f"{path.relative_to(PACKAGE)} {hash_of(path)}\n".encode())
    ours = code.hexdigest()
    return Provenance(
        commit=_commit(),
        spillq=ours,
        strategies={label: hash_of(path) if path else ours for label, path in sources.items()},
        workloads={x.name: hashlib.sha256(msgspec.json.encode(x)).hexdigest() for x in workloads},
        trace=hash_of(trace) if trace else None,
    )


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _commit() -> str | None:
    if BUILT_FROM.exists():
        return BUILT_FROM.read_text("ascii").strip() or None
    checkout = PACKAGE.parent.parent
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    found = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    return found.stdout.strip() or None
