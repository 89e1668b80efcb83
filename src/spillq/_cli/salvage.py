"""Getting every message out of a store, damaged or not, and accounting for the rest."""

import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from spillq import CorruptionError, _core, _facts
from spillq._cli import routing, terminal, values
from spillq._cli.exits import Exit
from spillq._cli.findings import Findings, id_range
from spillq._cli.inspection import LOST_AND_FOUND, Inspection, excess_over
from spillq._cli.schema import MAX_BODY
from spillq._facts import Details, Harm
from spillq._options import Definition
from spillq._routing.records import ExchangeRecord

ORPHANS = 0  # in place of a queue's id
MAX_ENVELOPE = 2 << 20
# A tag, and a size below 2 MiB.
FIELD_START = re.compile(rb"(?=[\x01-\x04]..[\x00-\x1f]\x00)", re.DOTALL)

CAVEATS = {
    "rebuilt": "rebuilt from the log",
    "doubtful": "may have been acked or purged already, in a part of the log that is gone",
    "undercounted": "may have been delivered more often than counted, or delayed or rejected",
    "unchecked": "took times and a priority from an index page that no checksum vouches for",
    "guessed": "lost the enqueue time, deadline, priority and any history, and may have been "
    "transient, delayed or dying; where the body ends and the headers begin was inferred",
    "history_lost": "lost the record of where and why they had been dead-lettered",
    "stranded": "had died, and went to lost+found, since their route may be lost",
    "dying": "will be dead-lettered when the store is next opened",
    "from_ring": "read from the ring's copy",
}
NO_LOSS = {"rebuilt", "from_ring", "dying"}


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

    @abstractmethod
    def begin(self) -> None:
        """`store` is known."""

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
        self._open_lost_and_found()
        for placement in stranded:
            self.accounts[placement.queue].caveats["stranded"].add(message.id)
        others = [placement for placement in message.placements if placement not in stranded]
        return msgspec.structs.replace(message, placements=[*others, _facts.Placement(ORPHANS)])

    def _open_lost_and_found(self) -> None:
        if ORPHANS not in self.definitions:
            self.definitions[ORPHANS] = Definition(self.unused_name(LOST_AND_FOUND))
            self.add_queue(ORPHANS, self.definitions[ORPHANS])

    def _adopt(self, message: _facts.Message) -> _facts.Message:
        self._open_lost_and_found()
        id, self._next_orphan_id = self._next_orphan_id, self._next_orphan_id + 1
        placement = _facts.Placement(ORPHANS, doubtful=True)
        return msgspec.structs.replace(message, id=id, placements=[placement])

    def name_of(self, queue: int) -> str | None:
        return None if queue == ORPHANS else super().name_of(queue)

    # ---- The report ----

    def exit_code(self) -> Exit:
        harms = (Harm.MESSAGES, Harm.HISTORY, Harm.DECLARATIONS)
        harmed = any(self.findings.counts[harm] for harm in harms)
        inexact = self.renamed or any(q.unchecked or q.outdated for q in self.queues.values())
        doubted = self.routing.unsure or any(
            account.caveats.keys() - NO_LOSS for account in self.accounts.values()
        )
        return Exit.DAMAGED if harmed or inexact or doubted else Exit.OK

    def show(self, destination: str, *, as_json: bool, err: bool = False) -> None:
        saved = sum(account.saved for account in self.accounts.values())
        complete = self.exit_code() == Exit.OK
        if as_json:
            report = {
                "complete": complete,
                "saved_messages": saved,
                "lost_messages": self.findings.lost_messages,
                "queues": [self._describe(queue) for queue in sorted(self.definitions)],
                **self.routing.counts(),
                "unsure_routing": [routing.describe_unsure(*pair) for pair in self.routing.unsure],
            }
            self.findings.show_json(report, self.name_of, err=err)
            return
        self.findings.show(self.name_of, err=err)
        for queue, definition in sorted(self.definitions.items()):
            for remark in self._remarks(queue):
                terminal.show(f"Queue {definition.name!r}: {remark}.", err=err)
        for found, declaration in self.routing.unsure:
            terminal.show(routing.unsure_in_words(found, declaration), err=err)
        terminal.show(
            f"Saved {terminal.counted(saved, 'message')} in "
            f"{terminal.counted(len(self.definitions), 'queue')}{self.routing.in_words()}"
            f"{',' if self.routing.exchanges else ''} to {destination}. "
            f"{'Nothing was lost.' if complete else self._losses()}",
            err=err,
        )

    def _losses(self) -> str:
        known = terminal.counted(self.findings.lost_messages, "message")
        if self.findings.counts[Harm.HISTORY]:
            counted = f"{known}, and " if self.findings.lost_messages else ""
            return f"Lost: {counted}whatever the gaps in the log held."
        return f"Lost: {known}." if self.findings.lost_messages else "See the caveats above."

    def _describe(self, queue: int) -> dict[str, Any]:
        account, facts = self.accounts[queue], self.queues.get(queue)
        return {
            "name": self.definitions[queue].name,
            "name_lost": queue in self.renamed or queue == ORPHANS,
            "name_unchecked": facts is not None and facts.unchecked and queue not in self.renamed,
            "options_outdated": facts is not None and facts.outdated,
            "over_limit": self._excess(queue),
            "saved": account.saved,
            "lost": account.lost,
            "revived": facts and facts.revived,
            **{caveat: asdict(tally) for caveat, tally in account.caveats.items()},
        }

    def _excess(self, queue: int) -> str | None:
        if (facts := self.queues.get(queue)) is None:
            return None
        return excess_over(self.definitions[queue], facts.messages, facts.body_bytes)

    def _remarks(self, queue: int) -> Iterator[str]:
        facts = self.queues.get(queue)
        if facts is None:
            yield "these lost their queues, and unless they were dying they have new ids"
        elif queue in self.renamed:
            yield "its own name was lost or is taken, and its options may be lost"
        elif facts.unchecked:
            yield "its name and options are from an index page that no checksum vouches for"
        elif facts.outdated:
            yield "its options may have been changed since, in a part of the log that is gone"
        if limit := self._excess(queue):
            yield f"it is over {limit}, so the next open will drop the excess"
        for caveat, tally in self.accounts[queue].caveats.items():
            count, ids = terminal.counted(tally.count, "message"), (tally.first_id, tally.last_id)
            yield f"{count} ({id_range(*ids)}) {CAVEATS[caveat]}"
        if facts is not None and facts.revived:
            count = terminal.counted(facts.revived, "removed message")
            yield f"by the queue's own count, at least {count} came back"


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
    if placement.dying:
        yield "dying"
