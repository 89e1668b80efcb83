"""The time from `open` to the first message, after SIGKILL has hit a process in full flow.

The cost depends on how long ago the last checkpoint was. So each turn draws a number of cycles,
and kills at both backlogs after that many. The first kill hits the process that built the backlog.
The page cache stays warm, as it does after a real kill.
"""

import random
import signal
from contextlib import closing
from statistics import median

import spillq
from bench.children import SPAWN, cycle_until_killed
from bench.report import Line, ratios_by_turn, select, with_spread
from bench.scale import BATCH, in_turns, make_bodies

ABOUT_THE_SAME = 1.5


def plan(scale):
    for turn, backlog in in_turns(scale.backlogs, scale.kills):
        yield {"turn": turn, "backlog": backlog}


def bench_recovery(benchmark, record, module_directory, scale, turn, backlog):
    directory = module_directory / str(backlog)
    cycles = random.Random(turn).randint(BATCH, scale.most_cycles_before_kill)
    acked_id = run_and_kill(directory, backlog, cycles)
    store, first = benchmark.pedantic(recover, (directory,))
    with store:
        replayed_frames = store.stats().replayed_frames
        queue = store.queues["backlog"]
        assert first.id > acked_id
        assert first.body in make_bodies()
        # The kill may have come between an enqueue and its ack.
        assert 1 + len(queue) in (backlog, backlog + 1)
        if len(queue) == backlog:
            queue.ack(first)
    record(seconds=benchmark.stats["mean"], replayed_frames=replayed_frames)


def run_and_kill(directory, backlog, cycles):
    receiver, sender = SPAWN.Pipe(duplex=False)
    child = SPAWN.Process(target=cycle_until_killed, args=(directory, backlog, cycles, sender))
    with closing(sender):
        child.start()
    try:
        with closing(receiver):
            acked_id = receiver.recv()
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -signal.SIGKILL
    return acked_id


def recover(directory):
    store = spillq.open(directory)
    return store, store.queues["backlog"].fetch()


def summarise(rounds):
    backlogs = sorted(set(select(rounds, "backlog")))
    ratios = ratios_by_turn(rounds, "seconds", {"backlog": backlogs[-1]}, {"backlog": backlogs[0]})
    for backlog in backlogs:
        times = [1000 * seconds for seconds in select(rounds, "seconds", backlog=backlog)]
        frames = with_spread(select(rounds, "replayed_frames", backlog=backlog), ",.0f", " frames")
        work = f"Recovery at {backlog:,}"
        figures = f"{with_spread(times, '.0f', ' ms')}, {frames}, {len(times)} kills"
        if backlog == backlogs[0] or not ratios:
            yield Line(work, figures)
        else:
            result, met = with_spread(ratios, ".2f", "x the time"), median(ratios) <= ABOUT_THE_SAME
            yield Line(work, figures, result, f"≤ {ABOUT_THE_SAME}x", met)
