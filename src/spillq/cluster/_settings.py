"""Names, addresses and certificates, as users give them."""

import dataclasses
import ipaddress
import os
import re
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

MAX_REPLICAS = 9


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name of {what} must be a str, not {type(name).__name__}")
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise ValueError(
            f"the name of {what} must be 1 to 64 letters, digits, dots, dashes or underscores, "
            f"not {name!r}"
        )
    return name


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        except ValueError:
            pass
        raise ValueError(f"an address is a host and a port, as in 10.0.0.1:7001, not {text!r}")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolve(self) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError) as error:
            raise ValueError(f"cannot resolve {self.host!r}: {error}") from None
        return [ipaddress.ip_address(address[0]) for *_, address in found]


@dataclasses.dataclass(frozen=True)
class Tls:
    """PEM files: the authority to trust, and a certificate of one's own with its key."""

    ca: str | os.PathLike[str]
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None

    def _context(self, *, accepts: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if accepts else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca)
            if self.cert is not None:
                context.load_cert_chain(self.cert, self.key)
        except OSError as error:
            raise ValueError(f"cannot load the files of {self}: {error}") from None
        context.verify_mode = ssl.CERT_REQUIRED
        return context
