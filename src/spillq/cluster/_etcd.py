"""The few calls that a cluster makes, through etcd's JSON gateway.

Reads and transactions are linearizable, which is etcd's default. A call that gets no answer may
still take effect, at any later time. Nothing here watches, so compaction does not matter.
"""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import urllib3
from urllib3.exceptions import HTTPError, ProtocolError, SSLError

from spillq._data._errors import ClusterError
from spillq.cluster._settings import Tls

TIMEOUT = 1.0  # seconds, for one endpoint
LOGIN_TIMEOUT = 5.0  # etcd hashes the password slowly, on purpose
BUSY = {408, 429, 500, 502, 503, 504}  # of a member without a quorum, or a proxy without a member
NOT_ETCD = "what answers there is not the client port of etcd 3.4 or later"


class OutageError(ClusterError):
    """No member has answered, and none has refused either."""


class Value(NamedTuple):
    data: bytes
    revision: int  # of its last change. A key that does not exist compares as 0.


class Put(NamedTuple):
    key: str
    data: bytes
    lease: int = 0


def _encode(text: str | bytes) -> str:
    return base64.b64encode(text.encode() if isinstance(text, str) else text).decode()


def _span(key: str) -> dict[str, str]:
    """A key that ends with a slash stands for all that start with it."""
    return {"key": _encode(key)} | (
        {"range_end": _encode(key[:-1] + "0")} if key[-1] == "/" else {}
    )


def _is_outage(error: Exception) -> bool:
    return not isinstance(error, ClusterError | SSLError) or isinstance(error, OutageError)


def _check_url(url: str) -> str:
    if "," in url:
        raise ValueError("give the addresses of etcd one by one, not with commas between them")
    parts = urllib3.util.parse_url(url)
    if parts.scheme not in ("http", "https") or not parts.host or parts.auth:
        raise ValueError("an address of etcd is a URL with no login, as in http://127.0.0.1:2379")
    return url.rstrip("/")


class Etcd:
    def __init__(self, urls: Sequence[str], tls: Tls | None, login: tuple[str, str] | None) -> None:
        if not urls:
            raise ValueError("a cluster needs at least one address of etcd")
        self.urls = [_check_url(url) for url in urls]
        self._preferred = 0
        self._login, self._token = login, ""
        context = {"ssl_context": tls._context(accepts=False)} if tls else {}
        self._pool = urllib3.PoolManager(len(urls), None, maxsize=16, retries=False, **context)

    def close(self) -> None:
        self._pool.clear()

    def _post(self, url: str, body: object, token: str, timeout: float) -> tuple[int, Any]:
        headers = {"Authorization": token} if token else {}
        response = self._pool.request(
            "POST", url, body=msgspec.json.encode(body), headers=headers, timeout=timeout
        )
        try:
            return response.status, msgspec.json.decode(response.data, type=dict)
        except msgspec.DecodeError:
            if response.status in BUSY:
                raise OutageError(f"HTTP status {response.status}") from None
            raise ClusterError(NOT_ETCD) from None

    def _ask(self, url: str, path: str, body: object) -> Any:
        status = None
        if self._token or not self._login:
            status, answer = self._post(f"{url}/v3/{path}", body, self._token, TIMEOUT)
        if status != 200 and self._login:  # a token ends with its time, or any change to the users
            login = dict(zip(("name", "password"), self._login, strict=True))
            status, answer = self._post(f"{url}/v3/auth/authenticate", login, "", LOGIN_TIMEOUT)
            if status == 200:
                self._token = answer.get("token", "")
                status, answer = self._post(f"{url}/v3/{path}", body, self._token, TIMEOUT)
        if status != 200 or "error" in answer:
            cause = str(answer.get("message") or answer.get("error") or status)
            raise OutageError(cause) if status in BUSY else ClusterError(cause)
        if "header" not in answer and "result" not in answer:  # or it would pass for a wiped one
            raise ClusterError(NOT_ETCD)
        return answer

    def _call(self, path: str, body: object) -> Any:
        failures, first, is_outage = [], self._preferred, True
        for turn in range(len(self.urls)):
            place = (first + turn) % len(self.urls)
            try:
                answer = self._ask(self.urls[place], path, body)
            except (HTTPError, ClusterError) as error:
                failures.append(f"{self.urls[place]} ({error})")
                is_outage &= _is_outage(error)
                if isinstance(error, ProtocolError):  # some versions hang up on a stale token
                    self._token = ""
            else:
                self._preferred = place
                return answer
        kind = OutageError if is_outage else ClusterError
        raise kind(f"etcd does not answer at {', '.join(failures)}")

    def read(self, prefix: str) -> dict[str, Value]:
        """The keys that start with `prefix`, which ends with a slash, as of one moment."""
        return {
            base64.b64decode(found["key"]).decode(): Value(
                base64.b64decode(found.get("value", "")), int(found["mod_revision"])
            )
            for found in self._call("kv/range", _span(prefix)).get("kvs", ())
        }

    def put_if(self, revisions: dict[str, int], puts: Sequence[Put]) -> int | None:
        """Returns the new revision, if each key still had that of `revisions`."""
        compare = [
            {**_span(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in revisions.items()
        ]
        success = [
            {"request_put": {"key": _encode(key), "value": _encode(data), "lease": str(lease)}}
            for key, data, lease in puts
        ]
        answer = self._call("kv/txn", {"compare": compare, "success": success})
        return int(answer["header"]["revision"]) if answer.get("succeeded") else None

    def grant(self, seconds: int) -> int:
        return int(self._call("lease/grant", {"TTL": seconds})["ID"])

    def renew(self, lease: int) -> bool:
        """Returns whether the lease was still there."""
        return int(self._call("lease/keepalive", {"ID": str(lease)})["result"].get("TTL", 0)) > 0

    def revoke(self, lease: int) -> None:
        self._call("lease/revoke", {"ID": str(lease)})
