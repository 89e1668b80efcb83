"""What a salvage has saved, lost and left in doubt, in words, in JSON and as an exit code."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from spillq._cli import routing, terminal, values
from spillq._cli.exits import Exit
from spillq._cli.findings import id_range
from spillq._cli.inspection import excess_over
from spillq._cli.salvage import ORPHANS, Salvage
from spillq._data._facts import Harm

CAVEATS = {
    "rebuilt": "rebuilt from the log",
    "doubtful": "may have been acked or purged already, in a part of the log that is gone",
    "undercounted": "may have been delivered more often than counted, or delayed or rejected",
    "unchecked": "took times and a priority from an index page that no checksum vouches for",
    "guessed": "lost the enqueue time, deadline, priority and any history, and may have been "
    "transient, delayed, dying or keyed; where the body ends and the headers begin was inferred",
    "history_lost": "lost the record of where and why they had been dead-lettered",
    "key_lost": "lost their keys, so no key finds them and no later message will replace them",
    "key_guessed": "have their keys back, though a later message may have taken such a key over",
    "keyless": "had no key that could be read, and went to the queue lost+found",
    "order_lost": "may not be dead-lettered in the order in which they died",
    "stranded": "had died, and went to lost+found, since their route may be lost",
    "dying": "will be dead-lettered when the store is next opened",
    "from_ring": "read from the ring's copy",
}
ROW_CAVEATS = CAVEATS | {
    "doubtful": "may have been replaced or deleted already, in a part of the log that is gone",
    "unchecked": "took times from an index page that no checksum vouches for",
    "guessed": "lost the time of writing and any deadline; where the value ends was inferred",
}
NO_LOSS = {"rebuilt", "from_ring", "dying"}


def exit_code(work: Salvage) -> Exit:
    harms = (Harm.MESSAGES, Harm.HISTORY, Harm.DECLARATIONS, Harm.WINDOWS)
    harmed = any(work.findings.counts[harm] for harm in harms)
    inexact = work.renamed or any(q.unchecked or q.outdated for q in work.queues.values())
    doubted = work.routing.unsure or any(
        account.caveats.keys() - NO_LOSS for account in work.accounts.values()
    )
    return Exit.DAMAGED if harmed or inexact or doubted else Exit.OK


def show(work: Salvage, destination: str, *, as_json: bool, err: bool = False) -> None:
    totals, (queues, tables) = work.totals(), work.sorted_out()
    lost_messages, lost_rows = work.findings.lost(work.definition_of)
    complete = exit_code(work) == Exit.OK
    if as_json:
        report: dict[str, object] = {
            "complete": complete,
            "saved_messages": totals.messages,
            "lost_messages": lost_messages,
            "queues": [_describe(work, queue) for queue in queues],
            **work.routing.counts(),
            "unsure_routing": [routing.describe_unsure(*pair) for pair in work.routing.unsure],
        }
        if tables:
            described = [_describe(work, table) for table in tables]
            report |= {"saved_rows": totals.rows, "lost_rows": lost_rows, "tables": described}
        if totals.windows:
            report["saved_windows"] = totals.windows
        work.findings.show_json(report, work.definition_of, err=err)
        return
    work.findings.show(work.definition_of, err=err)
    for queue, definition in sorted(work.definitions.items()):
        for remark in _remarks(work, queue):
            terminal.show(
                f"{values.kind_of(definition).title()} {definition.quoted}: {remark}.", err=err
            )
    for found, declaration in work.routing.unsure:
        terminal.show(routing.unsure_in_words(found, declaration), err=err)
    terminal.show(
        f"Saved {totals.in_words()}{work.routing.in_words()}"
        f"{',' if work.routing.in_words() else ''} to {destination}. "
        f"{'Nothing was lost.' if complete else _losses(work)}",
        err=err,
    )


def _losses(work: Salvage) -> str:
    counts = zip(work.findings.lost(work.definition_of), ("message", "row"), strict=True)
    losses = [terminal.counted(count, noun) for count, noun in counts if count]
    if work.findings.counts[Harm.WINDOWS]:
        losses.append("any deduplication windows that the damage hides")
    if work.findings.counts[Harm.HISTORY]:
        losses.append("whatever the gaps in the log held")
    return f"Lost: {', and '.join(losses)}." if losses else "See the caveats above."


def _describe(work: Salvage, queue: int) -> dict[str, Any]:
    account, facts = work.accounts[queue], work.queues.get(queue)
    return {
        **values.queue_fields(work.definitions[queue], "name"),
        "name_lost": queue in work.renamed or queue <= ORPHANS,
        "name_unchecked": facts is not None and facts.unchecked and queue not in work.renamed,
        "options_outdated": facts is not None and facts.outdated,
        "over_limit": _excess(work, queue),
        "saved": account.saved,
        "lost": account.lost,
        "revived": facts and facts.revived,
        **{caveat: asdict(tally) for caveat, tally in account.caveats.items()},
    }


def _excess(work: Salvage, queue: int) -> str | None:
    if (facts := work.queues.get(queue)) is None:
        return None
    return excess_over(work.definitions[queue], facts.messages, facts.body_bytes)


def _remarks(work: Salvage, queue: int) -> Iterator[str]:
    facts = work.queues.get(queue)
    if facts is None:
        yield "these lost their queues, and unless they were dying they have new ids"
    elif queue in work.renamed:
        yield "its own name was lost or is taken, and its options may be lost"
    elif facts.unchecked:
        yield "its name and options are from an index page that no checksum vouches for"
    elif facts.outdated:
        yield "its options may have been changed since, in a part of the log that is gone"
    if limit := _excess(work, queue):
        yield f"it is over {limit}, so the next open will drop the excess"
    member = values.member_of(work.definitions[queue])
    for caveat, tally in work.accounts[queue].caveats.items():
        count, ids = terminal.counted(tally.count, member), (tally.first_id, tally.last_id)
        if member == "row":
            yield f"{count} {ROW_CAVEATS[caveat]}"
        else:
            yield f"{count} ({id_range(*ids)}) {CAVEATS[caveat]}"
    if facts is not None and facts.revived:
        count = terminal.counted(facts.revived, f"removed {member}")
        yield f"by its own count, at least {count} came back"
