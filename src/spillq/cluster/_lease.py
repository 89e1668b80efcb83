"""The leader's lease in etcd. While it lasts no other node stands for election, and that is all."""

import contextlib
import threading
from collections.abc import Callable

from spillq._data._errors import ClusterError
from spillq.cluster._record import Registry, View

RENEW_EVERY = 0.4


class Lease:
    """It has a thread of its own, since opening a store may take longer than it lasts."""

    def __init__(
        self, registry: Registry, lease: int, view: Callable[[], View], wanted: Callable[[], bool]
    ) -> None:
        self._registry, self._id, self._view, self._is_wanted = registry, lease, view, wanted
        self._ended = threading.Event()
        threading.Thread(target=self._keep, name="spillq-lease", daemon=True).start()

    def _keep(self) -> None:
        while not self._ended.wait(RENEW_EVERY):
            with contextlib.suppress(ClusterError):
                if self._is_wanted() and not self._registry.etcd.renew(self._id):
                    self._id = self._registry.lease_again(self._view()) or self._id

    def give_up(self) -> None:
        self._ended.set()
        with contextlib.suppress(ClusterError):  # it runs out anyway
            self._registry.etcd.revoke(self._id)
