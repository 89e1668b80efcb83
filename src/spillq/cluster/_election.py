"""Whether a node should stand for election. etcd then lets one of those who do win."""

from concurrent.futures import ThreadPoolExecutor, as_completed, wait

from spillq.cluster import _messages as m
from spillq.cluster._link import Credentials
from spillq.cluster._record import Record

WAIT_FOR_THE_REST = 0.1  # seconds, once a majority has answered
WAIT_FOR_THE_SET = 2.0  # since a probe's own timeouts leave out the look-up of a name


def may_lead(record: Record, name: str, holding: m.Holding) -> bool:
    return holding.lineage == record.lineage and record.in_sync.get(name) == holding.disk_id


def canvass(
    credentials: Credentials, record: Record, name: str, *, has_caught_up: bool
) -> dict[str, m.Report]:
    """The reports of the other members, or of enough of them.

    A node that has not caught up needs that of each one in the set, unless its probe fails.
    """
    reached = 1
    pool = ThreadPoolExecutor(record.replicas, "spillq-probe")
    asked = {
        pool.submit(credentials.probe, record.id, other, member.peer_address): other
        for other, member in record.members.items()
        if other != name and member.peer_address
    }
    pool.shutdown(wait=False)
    for answer in as_completed(asked):
        reached += answer.exception() is None
        if reached >= record.majority:
            break
    if not has_caught_up:
        wait([each for each, other in asked.items() if other in record.in_sync], WAIT_FOR_THE_SET)
    done, _ = wait(asked, WAIT_FOR_THE_REST)
    return {asked[answer]: answer.result() for answer in done if answer.exception() is None}


def objection(
    record: Record, name: str, own: m.Holding, reports: dict[str, m.Report], *, has_caught_up: bool
) -> str | None:
    """A disk that was rolled back to a snapshot keeps its id, so only the others can tell.

    A restart makes them forget how much is confirmed. So a node that has not caught up with a
    leader since it started must take all of a longer log for confirmed. Any other gives way only
    so that less is cut off. `own` must have been read after the reports came.
    """
    if len(reports) + 1 < record.majority:
        return f"only {len(reports) + 1} of its {record.replicas} nodes can be reached"
    for other, report in reports.items():
        theirs = report.holding
        if theirs.lineage != record.lineage:
            continue
        if theirs.confirmed > own.end:
            return f"node {other} has confirmed messages that this one lacks"
        is_better = (theirs.epoch, theirs.end) > (own.epoch, own.end)
        gives_way = not has_caught_up or (report.may_stand and record.successor != name)
        if is_better and gives_way and may_lead(record, other, theirs):
            return f"node {other} has a longer log"
    return None
