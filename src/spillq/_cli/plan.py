"""`spillq plan`: the arithmetic of a burst, with every rate taken as steady."""

import dataclasses
import math
from decimal import Decimal, InvalidOperation
from fractions import Fraction

import click

from spillq._cli import terminal

SMALLEST, LARGEST = Decimal("1e-9"), Decimal("1e15")


class Amount(click.ParamType):  # type: ignore[type-arg]  # generic only in later versions
    """Exact, so that a count that is rounded up cannot gain one by a float's error."""

    name = "number"

    def __init__(self, *, zero: bool) -> None:
        self.zero = zero

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> Fraction:
        try:
            number = Decimal(str(value))
            fits = SMALLEST <= number <= LARGEST or (self.zero and number == 0)
        except InvalidOperation:
            fits = False
        if not fits:
            least = "0, or a number" if self.zero else "a number"
            self.fail(f"{value!r} is not {least} from 1e-9 to 1e15", param, ctx)
        return Fraction(number)


@dataclasses.dataclass(frozen=True)
class Plan:
    backlog: Fraction
    drains: bool
    drain_seconds: Fraction | None
    longest_wait_seconds: Fraction | None
    service_needed: Fraction | None
    workers_needed: int | None
    capacity: int | None


def work_out(
    arrival: Fraction,
    service: Fraction,
    burst: Fraction,
    burst_seconds: Fraction,
    waiting: Fraction,
    deadline: Fraction | None,
    worker_rate: Fraction,
    latency_budget: Fraction | None,
) -> Plan:
    backlog = max(Fraction(0), waiting + (burst - service) * burst_seconds)
    spare = service - arrival
    drains = spare > 0 or (spare == 0 and backlog == 0)
    needed = None if deadline is None else arrival + backlog / deadline
    return Plan(
        backlog=backlog,
        drains=drains,
        drain_seconds=(backlog / spare if backlog else backlog) if drains else None,
        longest_wait_seconds=max(waiting, backlog) / service if spare >= 0 else None,
        service_needed=needed,
        workers_needed=None if needed is None else math.ceil(needed / worker_rate),
        capacity=None if latency_budget is None else math.floor(service * latency_budget),
    )


def _plain(value: object) -> object:
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def _time(seconds: Fraction) -> str:
    exact = f"{float(seconds):,.6g} s"
    return exact if seconds < 120 else f"{exact} ({terminal.duration(float(seconds))})"


def _rows(plan: Plan, worker_rate: Fraction) -> list[tuple[str, str]]:
    drain, wait = plan.drain_seconds, plan.longest_wait_seconds
    rows = [
        ("Backlog", f"{math.ceil(plan.backlog):,} messages"),
        (
            "Drains",
            "never: the service rate is not above the arrival rate"
            if drain is None
            else f"in {_time(drain)}",
        ),
        ("Longest wait", "grows without end" if wait is None else _time(wait)),
    ]
    if plan.service_needed is not None:
        workers = terminal.counted(plan.workers_needed or 0, "worker")
        rate = f"{float(plan.service_needed):,.6g} a second"
        rows.append(("For the deadline", f"{rate}: {workers} at {float(worker_rate):,.6g} each"))
    if plan.capacity is not None:
        rows.append(("For the latency budget", f"a max_length of {plan.capacity:,}"))
    return rows


ZERO_OR_MORE, ABOVE_ZERO = Amount(zero=True), Amount(zero=False)


@click.command()
@click.option(
    "--arrival", type=ZERO_OR_MORE, required=True, help="Messages a second, outside the burst."
)
@click.option(
    "--service",
    type=ABOVE_ZERO,
    required=True,
    help="Messages a second that all the workers complete.",
)
@click.option("--burst", type=ZERO_OR_MORE, help="Messages a second during the burst.")
@click.option("--burst-seconds", type=ZERO_OR_MORE, help="How long the burst lasts.")
@click.option("--backlog", type=ZERO_OR_MORE, default="0", help="Messages that wait already.")
@click.option(
    "--deadline", type=ABOVE_ZERO, help="Seconds after the burst by which to have drained."
)
@click.option(
    "--workers", type=click.IntRange(1, 10**9), help="How many give that service.  [default: 1]"
)
@click.option("--worker-rate", type=ABOVE_ZERO, help="Or else what one of them completes a second.")
@click.option("--latency-budget", type=ABOVE_ZERO, help="Seconds that a message may wait.")
@click.option("--json", "as_json", is_flag=True, help="Report in JSON.")
def plan(
    arrival: Fraction,
    service: Fraction,
    burst: Fraction | None,
    burst_seconds: Fraction | None,
    backlog: Fraction,
    deadline: Fraction | None,
    workers: int | None,
    worker_rate: Fraction | None,
    latency_budget: Fraction | None,
    as_json: bool,
) -> None:
    """Work out a burst's backlog, its waits, and the capacity to meet it."""
    if (burst is None) != (burst_seconds is None):
        raise click.UsageError("--burst and --burst-seconds go together.")
    if workers and worker_rate:
        raise click.UsageError("Give --workers or --worker-rate, not both.")
    worker_rate = worker_rate or service / (workers or 1)
    result = work_out(
        arrival,
        service,
        burst or Fraction(0),
        burst_seconds or Fraction(0),
        backlog,
        deadline,
        worker_rate,
        latency_budget,
    )
    if as_json:
        terminal.show_json({name: _plain(value) for name, value in vars(result).items()})
        return
    for title, text in _rows(result, worker_rate):
        terminal.show(f"{title + ':':<24}{text}")
