"""Runs the integration tests of AMQP clients against `spillq serve`: all, or the suites named."""

import contextlib
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import trustme
from servers import HOST, LOG_VARIABLE, PORT, PYTHON_VARIABLE, TLS_PORT, Server

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / "build" / "client-suites"
PYTHON = WORK / "venv" / "bin" / "python"
PIP = [PYTHON, "-m", "pip", "--disable-pip-version-check", "--quiet"]
REQUIREMENTS = HERE / "requirements.txt"
SUITES = tomllib.loads((HERE / "suites.toml").read_text("utf-8"))
VERSIONS = dict(word.split("==") for word in REQUIREMENTS.read_text().split() if "==" in word)

# The tests dial fixed ports of localhost, and must not reach whatever else listens there.
ISOLATED = "--isolated"
ISOLATE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def source_of(suite: str) -> Path:
    return WORK / f"{suite.replace('-', '_')}-{VERSIONS[suite]}"


def fetch(suites: list[str]) -> None:
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "venv"], check=True)
    subprocess.run([*PIP, "install", "--requirement", REQUIREMENTS], check=True)
    for suite in suites:
        if not (source := source_of(suite)).exists():
            wanted = ["--no-deps", "--no-binary", suite, f"{suite}=={VERSIONS[suite]}"]
            subprocess.run([*PIP, "download", "--dest", WORK, *wanted], check=True)
            with tarfile.open(f"{source}.tar.gz") as archive:
                archive.extractall(WORK, filter="data")


def make_certificate(source: Path) -> Path:
    """For the server, and under the names that py-amqp's tests expect, for the client."""
    authority, folder = trustme.CA(), source / "t" / "certs"
    folder.mkdir(parents=True, exist_ok=True)
    authority.cert_pem.write_to_path(folder / "ca_certificate.pem")
    both = authority.issue_cert("localhost", HOST).private_key_and_cert_chain_pem
    for name in ("client_key.pem", "client_certificate.pem", "server.pem"):
        both.write_to_path(folder / name)
    return folder / "server.pem"


def passes(suite: str) -> bool:
    source = source_of(suite)
    if (source / "tests").is_dir():
        (source / "tests" / "__init__.py").touch()  # which Dramatiq's package leaves out
    os.environ |= {PYTHON_VARIABLE: sys.executable, LOG_VARIABLE: str(WORK / f"{suite}.log")}
    Path(os.environ[LOG_VARIABLE]).write_text("")
    search_path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    environment = {name: value for name, value in os.environ.items() if "RABBITMQ" not in name}
    options = "-q -p plugin -o addopts= -o log_cli=false --timeout 180 --tb short -rfExs"
    with (
        contextlib.closing(Server(PORT)) as plain,
        contextlib.closing(Server(TLS_PORT, "--tls-cert", str(make_certificate(source)))) as tls,
    ):
        done = subprocess.run(
            [
                PYTHON,
                "-m",
                "pytest",
                *options.split(),
                "--disable-warnings",
                SUITES[suite]["tests"],
            ],
            cwd=source,
            env=environment | {"PYTHONPATH": search_path, "SPILLQ_SUITE": suite},
        )
        plain.stop()
        tls.stop()
    return done.returncode == 0


def main(arguments: list[str]) -> None:
    suites = [each for each in arguments if each != ISOLATED] or list(SUITES)
    if unknown := set(suites) - set(SUITES):
        sys.exit(f"There is no suite {min(unknown)!r}. There are {', '.join(SUITES)}.")
    if ISOLATED not in arguments:
        fetch(suites)
        sys.exit(subprocess.run([*ISOLATE, sys.executable, __file__, ISOLATED, *suites]).returncode)
    failed = []
    for suite in suites:
        print(f"==== {suite} {VERSIONS[suite]}", flush=True)
        if not passes(suite):
            failed.append(suite)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The server's logs are in {WORK}.")


if __name__ == "__main__":
    main(sys.argv[1:])
