"""Getting every message out of a store, damaged or not, and accounting for the rest."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from spillq import _core
from spillq._cli import envelopes, keys, routing, terminal, values
from spillq._cli.findings import Findings
from spillq._cli.inspection import LOST_AND_FOUND, Inspection
from spillq._cli.totals import Totals
from spillq._data import _facts
from spillq._data._facts import Details, Harm
from spillq._routing.records import ExchangeRecord, NamespaceRecord
from spillq._settings._options import MAX_PRIORITY, Definition

ORPHANS = 0  # in place of a queue's id. Those of the other namespaces are below it.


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
    """What became of one queue's messages, or of one table's rows."""

    saved: int = 0
    lost: int = 0
    caveats: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))


class Salvage(Inspection, ABC):
    def __init__(self, findings: Findings, progress: terminal.Progress) -> None:
        super().__init__(progress)
        self.findings = findings
        self.accounts: dict[int, Account] = defaultdict(Account)
        self.messages = self.windows = 0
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

    @abstractmethod
    def add_row(self, row: _facts.Message) -> int:
        """Returns how many rows its table gains, which is 0 if it replaces one."""

    @abstractmethod
    def add_window(self, window: _facts.Window) -> None: ...

    def totals(self) -> Totals:
        queues, tables = self.sorted_out()
        messages, rows = (sum(self.accounts[id].saved for id in ids) for ids in (queues, tables))
        return Totals(len(queues), messages, len(tables), rows, self.windows)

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

    def on_window(self, window: _facts.Window) -> None:
        self.start_output()
        if window.queue not in self.deleted and not self.definitions[window.queue].table:
            self.add_window(window)
            self.windows += 1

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
        is_row = any(self.definitions[each.queue].table for each in message.placements)
        message = _with_details(message, is_row)
        if is_row and (row := _as_row(message)):
            self._account_for(row, self.add_row(row))
            return
        message = self._with_priority(_with_keys(self._rescue_stranded(message)))
        self.add_message(message)
        self.messages += 1
        self._account_for(message, 1)

    def _account_for(self, message: _facts.Message, gain: int) -> None:
        for placement in message.placements:
            account = self.accounts[placement.queue]
            account.saved += gain
            for caveat in _caveats(message, placement):
                account.caveats[caveat].add(message.id)

    def _with_priority(self, message: _facts.Message) -> _facts.Message:
        """Only a queue with signed priorities takes one outside 0 to 255."""
        priority = max(0, min(message.priority, MAX_PRIORITY))
        if priority == message.priority or any(
            self.definitions[each.queue].max_priority is None for each in message.placements
        ):
            return message
        return msgspec.structs.replace(message, priority=priority)

    def _is_stranded(self, placement: _facts.Placement) -> bool:
        """The next open would drop a dying message that it had no route for, and a table cannot
        hold anything that is not a row."""
        may_lack_route = placement.queue in self.renamed or self.findings.counts[Harm.DECLARATIONS]
        return bool(placement.dying and may_lack_route) or self.definitions[placement.queue].table

    def _rescue_stranded(self, message: _facts.Message) -> _facts.Message:
        stranded = [placement for placement in message.placements if self._is_stranded(placement)]
        if not stranded:
            return message
        for placement in stranded:
            caveat = "keyless" if self.definitions[placement.queue].table else "stranded"
            self.accounts[placement.queue].caveats[caveat].add(message.id)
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


def _with_details(message: _facts.Message, is_row: bool) -> _facts.Message:
    """Makes up those that are lost."""
    if message.details == Details.EXACT or (
        message.details == Details.UNCHECKED and envelopes.parse(message.envelope, of_row=is_row)
    ):
        return message
    return msgspec.structs.replace(
        message,
        details=Details.LOST,
        priority=max(placement.lane for placement in message.placements),
        placements=[msgspec.structs.replace(p, deadline=None) for p in message.placements],
        body_size=envelopes.guess_body_size(message.payload, of_row=is_row),
        enqueued_at=time.time_ns() // 1000,
    )


def _as_row(message: _facts.Message) -> _facts.Message | None:
    """A row needs nothing of the index to be found, since its key is in its envelope."""
    envelope = envelopes.parse(message.envelope, of_row=True)
    if envelope is None or envelope.key is None or len(message.placements) > 1:
        return None
    (found,) = message.placements
    placement = _facts.Placement(
        found.queue,
        found.deadline,
        key=_core.digest_of(envelope.key, of_row=True),
        rebuilt=found.rebuilt,
        doubtful=found.doubtful,
    )
    return msgspec.structs.replace(message, priority=0, placements=[placement], history=b"")


def _with_keys(message: _facts.Message) -> _facts.Message:
    """Where it is not known whether its key finds a message, the key in its envelope does."""
    if not any(placement.key_unsure for placement in message.placements):
        return message
    envelope = envelopes.parse(message.envelope)
    digest = keys.digest_for_message(envelope.key if envelope else None)
    placements = [
        msgspec.structs.replace(each, key=each.key or digest) if each.key_unsure else each
        for each in message.placements
    ]
    return msgspec.structs.replace(message, placements=placements)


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
    if placement.key_unsure and placement.key:
        yield "key_guessed"
    elif placement.key_unsure and message.details != Details.LOST:
        yield "key_lost"
    if placement.order_lost:
        yield "order_lost"
    if placement.dying:
        yield "dying"
