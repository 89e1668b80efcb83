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
from spillq._cli import terminal
from spillq._cli.exits import Exit
from spillq._cli.findings import Findings, id_range
from spillq._cli.inspection import LOST_AND_FOUND, Inspection
from spillq._cli.lines import MAX_BODY
from spillq._facts import Details, Harm
from spillq._options import Definition

ORPHANS = 0  # in place of a queue's id
MAX_ENVELOPE = 2 << 20
# A tag, and a size below 2 MiB.
FIELD_START = re.compile(rb"(?=[\x01\x02]..[\x00-\x1f]\x00)", re.DOTALL)

CAVEATS = {
    "rebuilt": "rebuilt from the log",
    "doubtful": "may have been acked or purged already, in a part of the log that is gone",
    "undercounted": "may have been delivered more often than counted",
    "unchecked": "took times and a priority from an index page that no checksum vouches for",
    "guessed": "lost the enqueue time, deadline and priority, and may have been transient; where "
    "the body ends and the headers begin was inferred",
    "from_ring": "read from the ring's copy",
}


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
    except (CorruptionError, TypeError, ValueError):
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
    def add_message(self, message: _facts.Message) -> None: ...

    def start_output(self) -> None:
        """Call once all queues are known. They go out in the order that they were created."""
        if not self._begun:
            self._begun = True
            self._next_orphan_id = self.store.next_id
            self.begin()
            for queue, definition in sorted(self.definitions.items()):
                self.add_queue(queue, definition)

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)
        self.accounts[finding.queue].lost += finding.count

    def on_message(self, message: _facts.Message) -> None:
        self.start_output()
        if not message.placements:
            message = self._adopt(message)
        implausible = message.details == Details.UNCHECKED and not _is_envelope(message.envelope)
        if message.details == Details.LOST or implausible:
            message = msgspec.structs.replace(
                message,
                details=Details.LOST,
                priority=0,
                placements=[msgspec.structs.replace(p, deadline=None) for p in message.placements],
                body_size=guess_body_size(message.payload),
                enqueued_at=time.time_ns() // 1000,
            )
        self.add_message(message)
        self.messages += 1
        for placement in message.placements:
            account = self.accounts[placement.queue]
            account.saved += 1
            for caveat in _caveats(message, placement):
                account.caveats[caveat].add(message.id)

    def _adopt(self, message: _facts.Message) -> _facts.Message:
        if ORPHANS not in self.definitions:
            self.definitions[ORPHANS] = Definition(self.unused_name(LOST_AND_FOUND))
            self.add_queue(ORPHANS, self.definitions[ORPHANS])
        id, self._next_orphan_id = self._next_orphan_id, self._next_orphan_id + 1
        placement = _facts.Placement(ORPHANS, doubtful=True)
        return msgspec.structs.replace(message, id=id, placements=[placement])

    def name_of(self, queue: int) -> str | None:
        return None if queue == ORPHANS else super().name_of(queue)

    # ---- The report ----

    def exit_code(self) -> Exit:
        harmed = self.findings.counts[Harm.MESSAGES] + self.findings.counts[Harm.HISTORY]
        inexact = self.renamed or any(queue.unchecked for queue in self.queues.values())
        doubted = any(
            account.caveats.keys() - {"rebuilt", "from_ring"} for account in self.accounts.values()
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
            }
            self.findings.show_json(report, self.name_of, err=err)
            return
        self.findings.show(self.name_of, err=err)
        for queue, definition in sorted(self.definitions.items()):
            for remark in self._remarks(queue):
                terminal.show(f"Queue {definition.name!r}: {remark}.", err=err)
        terminal.show(
            f"Saved {terminal.counted(saved, 'message')} in "
            f"{terminal.counted(len(self.definitions), 'queue')} to {destination}. "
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
            "saved": account.saved,
            "lost": account.lost,
            "revived": facts and facts.revived,
            **{caveat: asdict(tally) for caveat, tally in account.caveats.items()},
        }

    def _remarks(self, queue: int) -> Iterator[str]:
        facts = self.queues.get(queue)
        if facts is None:
            yield "these bodies lost their ids and their queues, and have new ids"
        elif queue in self.renamed:
            yield "its own name was lost or is taken, and its options may be lost"
        elif facts.unchecked:
            yield "its name and options are from an index page that no checksum vouches for"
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
