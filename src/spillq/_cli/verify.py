"""`spillq verify`."""

from pathlib import Path

import click

from spillq._cli import terminal
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.inspection import Inspection
from spillq._cli.totals import Totals
from spillq._data import _facts
from spillq._data._facts import Harm

VERDICTS = {
    Exit.OK: "No damage.",
    Exit.HARMLESS_DAMAGE: "Only dead bytes are damaged: every message can be delivered.",
    Exit.DAMAGED: "Live data is damaged. `spillq repair` saves what is left into a new store.",
}


class _Verification(Inspection):
    def __init__(self, findings: Findings) -> None:
        super().__init__(terminal.Progress())
        self.findings = findings
        self._unexplained: list[int] = []
        self._windows = 0

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)

    def on_window(self, window: _facts.Window) -> None:
        self._windows += window.queue not in self.deleted

    def on_queue(self, queue: _facts.Queue) -> None:
        super().on_queue(queue)
        explained = self.findings.counts[Harm.STRUCTURE] or self.findings.counts[Harm.HISTORY]
        if queue.id in self.renamed and not explained:
            self._unexplained.append(queue.id)
        if (
            self.definitions[queue.id].table
            and queue.messages
            and not (queue.has_rows or explained)
        ):
            what = "no row of a table is listed"
            self.findings.add(_facts.Finding(Harm.STRUCTURE, "spillq.index", what, queue=queue.id))

    def totals(self) -> Totals:
        def count(ids: list[int]) -> int:
            return sum(q.messages + q.delayed + q.dying for q in map(self.queues.__getitem__, ids))

        queues, tables = self.sorted_out()
        return Totals(len(queues), count(queues), len(tables), count(tables), self._windows)

    def end(self) -> None:
        """A name may repeat that of a queue which has turned out to be deleted."""
        what = "a queue's definition cannot be decoded, or repeats a name"
        for queue in self._unexplained:
            if queue in self.renamed:
                self.findings.add(_facts.Finding(Harm.STRUCTURE, "spillq.index", what, queue=queue))
        self.findings.add_those_of(self.routing)


@click.command()
@store_command
def verify(store: Path, as_json: bool) -> Exit:
    """Check every checksum and count, and list the damage."""
    with Findings() as findings:
        check = _Verification(findings)
        check.run("verify", store)
        check.end()
        code = findings.exit_code()
        totals = check.totals()
        lost_messages, lost_rows = findings.lost(check.definition_of)
        if as_json:
            report = {
                "ok": code == Exit.OK,
                "live_damage": code == Exit.DAMAGED,
                "queues": totals.queues,
                **check.routing.counts(),
                "messages": totals.messages,
                **totals.others(),
                "lost_messages": lost_messages,
                **({"lost_rows": lost_rows} if totals.tables else {}),
            }
            findings.show_json(report, check.definition_of)
        else:
            findings.show(check.definition_of)
            terminal.show(
                f"Checked {totals.in_words()}{check.routing.in_words()}. {VERDICTS[code]}"
            )
        return code
