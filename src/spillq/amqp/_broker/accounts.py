"""Who may log in, and what each may do."""

import hmac
import ipaddress
from collections.abc import Mapping
from typing import Literal, NamedTuple

from spillq.amqp._broker import passwords
from spillq.amqp._broker.patterns import matcher
from spillq.amqp._broker.records import Permission, Records, User
from spillq.amqp._wire.faults import ChannelFault, ConnectionFault, Reply

GUEST = "guest"
DEFAULT_EXCHANGE = "amq.default"  # its name in permissions and over HTTP
ADMINISTRATOR = ("administrator",)

Right = Literal["configure", "write", "read"]

_NOBODY = User("", "", passwords.DEFAULT_ALGORITHM, ())


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Login(NamedTuple):
    name: str
    tags: tuple[str, ...]
    is_stored: bool  # or else it may do everything wherever it has no permission of its own


class Accounts:
    def __init__(self, records: Records) -> None:
        self.records = records
        self.has_default_user = False
        self.refused_logins = 0

    def unstored(self, configured: Mapping[str, str]) -> Mapping[str, str]:
        """The passwords of the users that the operator gave, or else that of the default user."""
        if self.has_default_user and not configured and GUEST not in self.records.users:
            return {GUEST: GUEST}
        return configured

    def log_in(
        self, configured: Mapping[str, str], name: str, password: bytes, *, is_local: bool
    ) -> Login:
        """The refusal is the same for an unknown user as for a wrong password."""
        if (expected := self.unstored(configured).get(name)) is not None:
            is_right = hmac.compare_digest(expected.encode(errors="surrogateescape"), password)
            login = Login(name, ADMINISTRATOR, is_stored=False)
        else:
            user = self.records.users.get(name, _NOBODY)
            is_right = passwords.is_right(password, user.password_hash, user.hashing_algorithm)
            login = Login(name, user.tags, is_stored=True)
        # Most exports of RabbitMQ have this user, with the password that everybody knows.
        if not is_right or (name == GUEST and name not in configured and not is_local):
            self.refused_logins += 1
            raise ConnectionFault(Reply.ACCESS_REFUSED, f"login was refused for user {name[:64]!r}")
        return login


class Access:
    """A user's in one virtual host. A change of its permission holds from the next check on."""

    def __init__(self, records: Records, login: Login, vhost: str) -> None:
        self.login = login
        self._vhost = vhost
        self._key = login.name, vhost
        self._permissions = records.permissions
        self._default = None if login.is_stored else Permission.for_everything(*self._key)

    @property
    def permission(self) -> Permission | None:
        return self._permissions.get(self._key, self._default)

    def check(self, right: Right, kind: str, name: str) -> None:
        if kind == "exchange" and not name:
            name = DEFAULT_EXCHANGE
        pattern = getattr(self.permission, right, "")
        if not pattern or not matcher(pattern)(name):
            raise ChannelFault(
                Reply.ACCESS_REFUSED,
                f"{right} access to {kind} {name!r} in vhost {self._vhost!r} "
                f"refused for user {self.login.name!r}",
            )
