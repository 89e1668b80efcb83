"""Runs the integration tests of AMQP clients against `spillq serve`: all, or the suites named."""

import contextlib
import os
import sys
from pathlib import Path

import trustme
from servers import HOST, LOG_VARIABLE, PORT, PYTHON_VARIABLE, TLS_PORT, Server
from suites import HERE, Suites

SUITES = Suites(HERE, "client-suites")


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
    source, log = SUITES.source_of(suite), SUITES.work / f"{suite}.log"
    if (source / "tests").is_dir():
        (source / "tests" / "__init__.py").touch()  # which Dramatiq's package leaves out
    os.environ |= {PYTHON_VARIABLE: sys.executable, LOG_VARIABLE: str(log)}
    log.write_text("")
    environment = {name: value for name, value in os.environ.items() if "RABBITMQ" not in name}
    with (
        contextlib.closing(Server(PORT)) as plain,
        contextlib.closing(Server(TLS_PORT, "--tls-cert", str(make_certificate(source)))) as tls,
    ):
        passed = SUITES.pytest(suite, "plugin", environment)
        plain.stop()
        tls.stop()
    return passed


if __name__ == "__main__":
    if failed := SUITES.failures(passes):
        sys.exit(f"Failed: {', '.join(failed)}. The server's logs are in {SUITES.work}.")
