"""`spillq verify`."""

from pathlib import Path

import click

from spillq import _facts
from spillq._cli import terminal
from spillq._cli.exits import Exit, store_command
from spillq._cli.findings import Findings
from spillq._cli.inspection import Inspection

VERDICTS = {
    Exit.OK: "No damage.",
    Exit.HARMLESS_DAMAGE: "Only dead bytes are damaged: every message can be delivered.",
    Exit.DAMAGED: "Live data is damaged. `spillq repair` saves what is left into a new store.",
}


class _Verification(Inspection):
    def __init__(self, findings: Findings) -> None:
        super().__init__(terminal.Progress())
        self.findings = findings

    def on_finding(self, finding: _facts.Finding) -> None:
        self.findings.add(finding)


@click.command()
@store_command
def verify(store: Path, as_json: bool) -> Exit:
    """Check every checksum and count, and list the damage."""
    with Findings() as findings:
        check = _Verification(findings)
        check.run("verify", store)
        code = findings.exit_code()
        messages = sum(queue.messages for queue in check.queues.values())
        if as_json:
            report = {
                "ok": code == Exit.OK,
                "live_damage": code == Exit.DAMAGED,
                "queues": len(check.queues),
                "messages": messages,
                "lost_messages": findings.lost_messages,
            }
            findings.show_json(report, check.name_of)
        else:
            findings.show(check.name_of)
            terminal.show(
                f"Checked {terminal.counted(messages, 'message')} in "
                f"{terminal.counted(len(check.queues), 'queue')}. {VERDICTS[code]}"
            )
        return code
