"""`spillq verify`."""

from pathlib import Path

import click

from spillq._cli import terminal
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.inspection import Inspection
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

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)

    def on_queue(self, queue: _facts.Queue) -> None:
        super().on_queue(queue)
        explained = self.findings.counts[Harm.STRUCTURE] or self.findings.counts[Harm.HISTORY]
        if queue.id in self.renamed and not explained:
            self._unexplained.append(queue.id)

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
        messages = sum(
            queue.messages + queue.delayed + queue.dying for queue in check.queues.values()
        )
        if as_json:
            report = {
                "ok": code == Exit.OK,
                "live_damage": code == Exit.DAMAGED,
                "queues": len(check.queues),
                **check.routing.counts(),
                "messages": messages,
                "lost_messages": findings.lost_messages,
            }
            findings.show_json(report, check.definition_of)
        else:
            findings.show(check.definition_of)
            terminal.show(
                f"Checked {terminal.counted(messages, 'message')} in "
                f"{terminal.counted(len(check.queues), 'queue')}{check.routing.in_words()}. "
                f"{VERDICTS[code]}"
            )
        return code
