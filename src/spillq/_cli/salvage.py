"""Getting every message out of a store, damaged or not, and accounting for the rest."""

import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from spillq import CorruptionError, _core
from spillq._cli import routing, terminal, values
from spillq._cli.findings import Findings
from spillq._cli.inspection import LOST_AND_FOUND, Inspection
from spillq._cli.schema import MAX_BODY
from spillq._data import _facts
from spillq._data._facts import Details, Harm
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings._options import Definition

ORPHANS = 0  # in place of a queue's id. Those of the other namespaces are below it.
MAX_ENVELOPE = 2 << 20
# A tag, and a size below 2 MiB.
FIELD_START = re.compile(rb"(?=[\x01-\x04]..[\x00-\x1f]\x00)", re.DOTALL)


@dataclass
class Tally:
    count: int = 0
    first_id: int = 0
    last_id: int = 0

    def add(self, id: int) -> None:
        self.count += 1
        self.first_id = self.first_id or id
        self.last_id = id


@dataclass
class Account:
    """What became of one queue's messages."""

    saved: int = 0
    lost: int = 0
    caveats: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))


def _is_envelope(data: bytes) -> bool:
    try:
        return _core.pack_envelope(*_core.unpack_envelope(data)) == data
    except (CorruptionError, OverflowError, TypeError, ValueError):
        return False


def guess_body_size(payload: bytes) -> int:
    """The earliest place from which the rest is exactly the envelope that it decodes to."""
    for match in FIELD_START.finditer(payload, max(0, len(payload) - MAX_ENVELOPE)):
        if _is_envelope(payload[match.start() :]):
            return match.start()
    return min(len(payload), MAX_BODY)


class Salvage(Inspection, ABC):
    def __init__(self, findings: Findings, progress: terminal.Progress) -> None:
        super().__init__(progress)
        self.findings = findings
        self.accounts: dict[int, Account] = defaultdict(Account)
        self.messages = 0
        self._begun = False
        self._next_orphan_id = 0
        self._lost_and_found: dict[str, int] = {}  # by namespace

    @abstractmethod
    def begin(self) -> None:
        """`store` is known."""

    @abstractmethod
    def add_namespace(self, namespace: NamespaceRecord) -> None: ...

    @abstractmethod
    def add_queue(self, queue: int, definition: Definition) -> None: ...

    @abstractmethod
    def add_exchange(self, exchange: ExchangeRecord) -> None: ...

    @abstractmethod
    def add_binding(self, binding: routing.Binding) -> None: ...

    @abstractmethod
    def add_message(self, message: _facts.Message) -> None: ...

    def start_output(self) -> None:
        """Call once queues and routing are known. They go out in the order that they were made."""
        if not self._begun:
            self._begun = True
            self._next_orphan_id = self.store.next_id
            self.begin()
            for namespace in self.routing.namespaces.values():
                self.add_namespace(namespace)
            for queue, definition in sorted(self.definitions.items()):
                self.add_queue(queue, definition)
            for exchange in self.routing.exchanges.values():
                self.add_exchange(exchange)
            for binding in self.routing.bindings.values():
                self.add_binding(binding)
            self.findings.add_those_of(self.routing)

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)
        self.accounts[finding.queue].lost += finding.count

    def on_message(self, message: _facts.Message) -> None:
        self.start_output()
        if self.deleted and message.placements:
            if not (kept := [p for p in message.placements if p.queue not in self.deleted]):
                return
            message = msgspec.structs.replace(message, placements=kept)
        if not message.placements:
            if values.history_of(message.payload):  # of a letter that is lost, or is here as well
                return
            message = self._adopt(message)
        if message.history and not values.history_of(message.history):
            message = msgspec.structs.replace(message, history=b"", history_lost=True)
        implausible = message.details == Details.UNCHECKED and not _is_envelope(message.envelope)
        if message.details == Details.LOST or implausible:
            message = msgspec.structs.replace(
                message,
                details=Details.LOST,
                priority=max(placement.lane for placement in message.placements),
                placements=[msgspec.structs.replace(p, deadline=None) for p in message.placements],
                body_size=guess_body_size(message.payload),
                enqueued_at=time.time_ns() // 1000,
            )
        message = self._rescue_stranded(message)
        self.add_message(message)
        self.messages += 1
        for placement in message.placements:
            account = self.accounts[placement.queue]
            account.saved += 1
            for caveat in _caveats(message, placement):
                account.caveats[caveat].add(message.id)

    def _rescue_stranded(self, message: _facts.Message) -> _facts.Message:
        """The next open would drop a dying message that it had no route for."""
        stranded = [
            placement
            for placement in message.placements
            if placement.dying
            and (placement.queue in self.renamed or self.findings.counts[Harm.DECLARATIONS])
        ]
        if not stranded:
            return message
        for placement in stranded:
            self.accounts[placement.queue].caveats["stranded"].add(message.id)
        namespaces = dict.fromkeys(self.definitions[each.queue].namespace for each in stranded)
        rescued = [_facts.Placement(self._open_lost_and_found(each)) for each in namespaces]
        others = [placement for placement in message.placements if placement not in stranded]
        return msgspec.structs.replace(message, placements=[*others, *rescued])

    def _open_lost_and_found(self, namespace: str) -> int:
        if namespace not in self._lost_and_found:
            queue = ORPHANS - len(self._lost_and_found) - 1 if namespace else ORPHANS
            name = self.unused_name(namespace, LOST_AND_FOUND)
            self._lost_and_found[namespace] = queue
            self.definitions[queue] = Definition(name, namespace=namespace)
            self.add_queue(queue, self.definitions[queue])
        return self._lost_and_found[namespace]

    def _adopt(self, message: _facts.Message) -> _facts.Message:
        id, self._next_orphan_id = self._next_orphan_id, self._next_orphan_id + 1
        placement = _facts.Placement(self._open_lost_and_found(""), doubtful=True)
        return msgspec.structs.replace(message, id=id, placements=[placement])

    def definition_of(self, queue: int) -> Definition | None:
        return None if queue == ORPHANS else super().definition_of(queue)


def _caveats(message: _facts.Message, placement: _facts.Placement) -> Iterator[str]:
    if placement.rebuilt:
        yield "rebuilt"
    if placement.doubtful:
        yield "doubtful"
    if placement.undercounted:
        yield "undercounted"
    if message.details != Details.EXACT:
        yield "guessed" if message.details == Details.LOST else "unchecked"
    if message.from_ring:
        yield "from_ring"
    if message.history_lost:
        yield "history_lost"
    if placement.key_lost:
        yield "key_lost"
    if placement.order_lost:
        yield "order_lost"
    if placement.dying:
        yield "dying"
