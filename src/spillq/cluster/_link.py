"""A connection between two nodes. Each message is its size, in 4 bytes, and then MessagePack."""

import contextlib
import hashlib
import hmac
import os
import socket
from typing import Self, TypeVar

import msgspec

from spillq.cluster import _messages as m
from spillq.cluster._settings import Address, Tls

DIAL_TIMEOUT = 1.0
TIMEOUT = 5.0  # of silence, where the leader sends five times a second
MOST_BYTES = 2 << 20  # of a message
MOST_BYTES_UNPROVEN = 1024

Answer = TypeVar("Answer")

_decode = msgspec.msgpack.Decoder(m.Message).decode


class LinkError(OSError):
    """The other end has gone, or makes no sense."""


class RefusedError(LinkError):
    def __init__(self, refusal: m.Refused) -> None:
        super().__init__(ascii(refusal.reason)[1:-1])
        self.blames_damage = refusal.blames_damage


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.most_bytes = MOST_BYTES_UNPROVEN
        self._file = connection.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        self.socket.close()

    def interrupt(self) -> None:
        """From any thread. It goes beneath any TLS, whose state belongs to the link's own."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def send(self, *messages: m.Message) -> None:
        parts = []
        for body in map(msgspec.msgpack.encode, messages):
            parts += [len(body).to_bytes(4, "little"), body]
        self.socket.sendall(b"".join(parts))

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise LinkError("the connection has ended")
        return data

    def receive(self) -> m.Message:
        if (size := int.from_bytes(self._read(4), "little")) > self.most_bytes:
            raise LinkError("the other end is no node, or only one of the two uses TLS")
        try:
            message: m.Message = _decode(self._read(size))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise LinkError(f"a message makes no sense: {error!a}") from None
        if isinstance(message, m.Refused):
            raise RefusedError(message)
        return message

    def expect(self, kind: type[Answer]) -> Answer:
        while isinstance(message := self.receive(), m.Checking) and kind is m.Holding:
            pass
        if not isinstance(message, kind):
            raise LinkError(f"a {type(message).__name__} has come in place of a {kind.__name__}")
        return message


class Credentials:
    """Each end proves that it knows the secret, the cluster's id and who is being dialled."""

    def __init__(self, secret: bytes, tls: Tls | None) -> None:
        if tls and tls.cert is None:
            raise ValueError("TLS between nodes needs a certificate, since each end shows one")
        self._secret = secret
        self._dialling = tls and tls._context(accepts=False)
        self._accepting = tls and tls._context(accepts=True)

    @property
    def has_tls(self) -> bool:
        return self._dialling is not None

    @property
    def has_secret(self) -> bool:
        return bool(self._secret)

    def secret_check(self, cluster_id: str) -> str:
        """Slow to compute, since whoever reads etcd could try secrets against it."""
        return hashlib.scrypt(self._secret, salt=cluster_id.encode(), n=1 << 13, r=8, p=1).hex()

    def _mac(self, cluster_id: str, node: str, side: str, *nonces: bytes) -> bytes:
        text = msgspec.msgpack.encode((cluster_id, node, side, nonces))
        return hmac.digest(self._secret, text, "sha256")

    def dial(self, cluster_id: str, node: str, address: str) -> Link:
        where = Address.parse(address)
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.create_connection(where, DIAL_TIMEOUT))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._dialling:
                connection = self._dialling.wrap_socket(connection, server_hostname=where.host)
            link = stack.enter_context(Link(connection))
            challenge, nonce = link.expect(m.Challenge), os.urandom(16)
            if challenge.version != m.VERSION:
                raise RefusedError(
                    m.Refused("it runs a version of spillq that this cannot talk to")
                )
            link.send(m.Proof(nonce, self._mac(cluster_id, node, "dials", challenge.nonce, nonce)))
            expected = self._mac(cluster_id, node, "accepts", challenge.nonce, nonce)
            if not hmac.compare_digest(link.expect(m.Proof).mac, expected):
                raise RefusedError(m.Refused("it does not know the cluster's secret"))
            stack.pop_all()
        return self._proven(link)

    def accept(self, cluster_id: str, node: str, connection: socket.socket) -> Link:
        with contextlib.ExitStack() as stack:
            stack.enter_context(connection).settimeout(DIAL_TIMEOUT)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._accepting:
                connection = self._accepting.wrap_socket(connection, server_side=True)
            link, nonce = stack.enter_context(Link(connection)), os.urandom(16)
            link.send(m.Challenge(m.VERSION, nonce))
            proof = link.expect(m.Proof)
            if not hmac.compare_digest(
                proof.mac, self._mac(cluster_id, node, "dials", nonce, proof.nonce)
            ):
                link.send(
                    m.Refused("the secret, the cluster or the node at that address is another")
                )
                raise LinkError("it has not proved the secret")
            link.send(m.Proof(b"", self._mac(cluster_id, node, "accepts", nonce, proof.nonce)))
            stack.pop_all()
        return self._proven(link)

    def _proven(self, link: Link) -> Link:
        link.most_bytes = MOST_BYTES
        link.socket.settimeout(TIMEOUT)
        return link

    def probe(self, cluster_id: str, node: str, address: str) -> m.Report:
        with self.dial(cluster_id, node, address) as link:
            link.socket.settimeout(DIAL_TIMEOUT)
            link.send(m.Probe())
            return link.expect(m.Report)
