"""A follower takes the logs of two leaders, with a crash at every I/O call.

The first leader's last frames are never confirmed, and the second leader lacks them. A follower
that is *in sync* syncs each commit before it is sent the next. One that is catching up does not.
"""

import bisect
import collections
import contextlib
import functools
import itertools
import random
from typing import NamedTuple

import pytest

from crash.bare_store import BareStore, must, rows_after_recovery
from crash.simulator import describe, ffi, lib

SIZES = {"segment_size": 4096, "ring_size": 4096, "memory_budget": 1 << 18}
FIRST, SECOND = 5, 6  # terms
ERRORS_OF_A_FAILED_CALL = {lib.SQ_IO, lib.SQ_DISK_FULL, lib.SQ_NO_MEMORY, lib.SQ_FAILED}


class BrokenPromiseError(AssertionError):
    pass


class DamageError(BrokenPromiseError):
    pass


class FailedCallError(Exception):
    pass


class Term(NamedTuple):
    number: int
    start: int
    end: int
    commits: list  # where each ended
    pieces: list  # each a segment, its capacity, a position and the bytes there
    rows: dict  # what the store held, by the position after each operation


def state_of(store):
    state = ffi.new("sq_replica_state *")
    must(lib.sq_replica_await, store, 0, 0, state)
    return state


def pieces_of(store, position, end):
    buffer, piece = ffi.new("char[]", 1500), ffi.new("sq_log_piece *")
    while position < end:
        size = min(len(buffer), end - position)
        must(lib.sq_replica_read, store, position, buffer, size, piece)
        yield piece.segment, piece.capacity, position, ffi.buffer(buffer, piece.bytes.size)[:]
        assert piece.bytes.size
        position += piece.bytes.size


# ---- The leaders ----


class Leader(BareStore):
    def __init__(self, disk, config, term):
        self.disk, self.config, self.routes = disk, config, [ffi.NULL]
        leading = ffi.new("sq_config *", config[0])
        leading.term = [term, 0]
        opened, queue = ffi.new("sq_store **"), ffi.new("sq_queue **")
        definition = ffi.new("sq_payload **")
        must(lib.sq_store_open, ffi.addressof(disk.table), leading, opened)
        self.store = opened[0]
        must(lib.sq_leader_note, self.store, 1 << 60)
        must(lib.sq_queue_next, self.store, ffi.NULL, queue, definition)
        lib.sq_payload_release(definition[0])
        self.queues, self.start = [queue[0]], state_of(self.store).end
        self.history, self.commits = {self.start: self.rows()}, [self.start]

    @property
    def end(self):
        return lib.sim_log_tail(self.store)

    def publish(self, sizes, chance):
        self.enqueue(self.queues, [chance.randbytes(size) for size in sizes])
        self.history[self.end] = self.rows()

    def commit(self):
        must(lib.sq_store_sync, self.store)
        self.commits.append(self.end)

    def work(self, chance, commits):
        for _ in range(commits):
            if chance.random() < 0.5 and (receipts := self.fetch(self.queues[0], 4)[0]):
                self.history[self.end] = self.rows()
                self.settle(self.queues[0], receipts)
                self.history[self.end] = self.rows()
            for _ in range(chance.randint(1, 2)):
                self.publish(chance.choices([0, 40, 700, 3000, 9000], [2, 9, 6, 2, 1], k=2), chance)
            self.commit()

    def as_term(self):
        state, pieces = state_of(self.store), []
        assert state.confirmed == self.commits[-1]
        for start, end in itertools.pairwise([*self.commits, self.end]):
            pieces += pieces_of(self.store, start, end)
        return Term(state.epoch, self.start, self.end, self.commits, pieces, self.history)


@contextlib.contextmanager
def founded(seed):
    """A follower's disk, its configuration, and the two terms that it has yet to see."""
    chance = random.Random(seed)
    with BareStore(**SIZES) as founder:
        founder.create()
        disk, config = lib.sim_image(founder.disk, lib.SIM_KILL), founder.config
        rows_after_recovery(disk, config)  # which leaves it closed
        Follower(disk, config).open(new_disk_id=1).close()
        with Leader(lib.sim_image(disk, lib.SIM_KILL), config, FIRST) as leader:
            leader.work(chance, 8)
            inherited = lib.sim_image(leader.disk, lib.SIM_KILL)
            for sizes in ([40, 700], [3000, 3000], [700], [3000]):
                leader.publish(sizes, chance)
            first = leader.as_term()
        with Leader(inherited, config, SECOND) as leader:
            leader.work(chance, 5)
            second = leader.as_term()
        assert first.start < second.start == first.commits[-1] < first.end
        yield disk, config, first, second


# ---- The follower ----


class Follower:
    """`low` and `high` bound the term and the end of log that a crash may leave it with."""

    def __init__(self, disk, config, is_in_sync=False):
        self.disk, self.config, self.is_in_sync, self.store = disk, config, is_in_sync, None
        self.low = self.high = (0, 0)
        self.confirmed = 0
        self.after_call = lambda: None

    def call(self, function, *arguments):
        call, failures = ffi.new("sq_call *"), self.disk.failures
        status = function(*arguments, call)
        self.after_call()
        if status in ERRORS_OF_A_FAILED_CALL and self.disk.failures > failures:
            raise FailedCallError
        if status != lib.SQ_OK:
            kind = DamageError if status == lib.SQ_CORRUPT else BrokenPromiseError
            raise kind(describe(status, call))

    def open(self, new_disk_id=0):
        opened, table = ffi.new("sq_store **"), ffi.addressof(self.disk.table)
        self.call(lib.sq_follower_open, table, self.config, new_disk_id, opened)
        self.store = opened[0]
        return self

    def close(self):
        if store := self.store:
            self.store = None
            lib.sq_store_close(store, ffi.new("sq_call *"))
            lib.sq_store_free(store)
        assert self.disk.leaks == 0

    @property
    def reach(self):
        state = state_of(self.store)
        return state.epoch, state.end

    def cut(self, position):
        target = self.reach[0], position
        self.low = min(self.low, target)
        self.call(lib.sq_follower_cut, self.store, position)
        self.low = self.high = target

    def take(self, term, until, chance):
        """Sends the term's log as a leader does, in rounds that each end with a sync."""
        if self.reach[0] < term.number:
            self.high, self.confirmed = (term.number, term.start), term.start
            self.call(lib.sq_follower_begin_epoch, self.store, term.number)
            self.low = self.high
        sent = self.reach[1]
        for segment, capacity, position, data in term.pieces:
            if data := data[max(0, sent - position) : max(0, until - position)]:
                span = [buffer := ffi.from_buffer(data), len(buffer)]
                piece = ffi.new("sq_log_piece *", [segment, capacity, sent, span])
                sent += len(data)
                self.high = term.number, sent
                self.call(lib.sq_follower_write, self.store, piece)
                is_asked = sent == until or (self.is_in_sync and sent in term.commits)
                if is_asked or chance.random() < 0.3:
                    self.sync(term, chance)

    def sync(self, term, chance):
        self.call(lib.sq_follower_sync, self.store)
        self.low = self.reach
        confirmed = [at for at in term.rows if at <= min(self.low[1], term.commits[-1])][-2:]
        self.confirmed = max(self.confirmed, chance.choice(confirmed))
        # A new time makes it take a checkpoint.
        self.call(lib.sq_follower_apply, self.store, self.confirmed, chance.choice([0, 0, 10**7]))

    def follow(self, term, earlier, chance):
        """From wherever it is, to the end of `term`."""
        if earlier and self.reach[0] < term.number:
            self.cut(min(self.reach[1], term.start))
            self.take(earlier, term.start, chance)
        else:
            self.cut(self.reach[1])
        self.take(term, term.end, chance)


class Trial:
    def __init__(self, seed, is_in_sync, disk, config, first, second):
        self.chance, self.tally = random.Random(seed), collections.Counter()
        self.first, self.second = first, second
        self.follower = Follower(disk, config, is_in_sync).open()
        self.follower.low = self.follower.high = self.follower.reach
        self.follower.confirmed = first.start
        self.follower.close()
        self.follower.after_call = self.check_images

    def check_images(self):
        disk = self.follower.disk
        for image in iter(functools.partial(lib.sim_next_image, disk), ffi.NULL):
            origin = ffi.string(image.origin).decode()
            image.plan = ffi.new("sim_plan *")[0]
            try:
                self.check(Follower(image, self.follower.config))
            except BrokenPromiseError as error:
                raise BrokenPromiseError(f"after {origin}, {error}") from None
            finally:
                lib.sim_disk_free(image)

    def check(self, crashed):
        self.tally["crash points"] += 1
        with contextlib.closing(crashed):
            alone = ffi.gc(lib.sim_image(crashed.disk, lib.SIM_KILL), lib.sim_disk_free)
            try:
                epoch, end = self.check_reach(crashed.open())
            except DamageError:
                if not self.is_ahead_of_its_syncs:
                    raise
                self.tally["taken for damage"] += 1
                return
            if epoch >= FIRST:
                self.check_rows(alone, self.first if epoch == FIRST else self.second, end)
            if self.chance.random() < 0.75:
                return
            crashed.follow(self.second, self.first, self.chance)
        self.check_rows(crashed.disk, self.second, self.second.end)
        self.tally["caught up"] += 1

    @property
    def is_ahead_of_its_syncs(self):
        """Frames say how much was confirmed, so a hole that a crash tears there looks like damage.

        The node then takes a copy, and loses nothing, since no confirm has waited for it.
        """
        (_, low), (epoch, high) = self.follower.low, self.follower.high
        commits = (self.first if epoch == FIRST else self.second).commits
        return not self.follower.is_in_sync and any(low < at < high for at in commits)

    def check_reach(self, opened):
        promised, reach = self.follower, opened.reach
        if not promised.low <= reach <= promised.high:
            raise BrokenPromiseError(f"it reaches {reach}, not {promised.low} to {promised.high}")
        if state_of(opened.store).confirmed > promised.confirmed:
            raise BrokenPromiseError("it has applied what is not confirmed")
        return reach

    def check_rows(self, disk, term, end):
        """The head of a segment is a frame too, so a log may end between two operations."""
        positions = list(term.rows)
        expected = term.rows[positions[bisect.bisect_right(positions, end) - 1]]
        if rows_after_recovery(disk, self.follower.config) != expected:
            raise BrokenPromiseError(f"opened alone, it is not what the leader was at {end}")

    def run(self):
        """It opens again after an error, as a node does, and now and then after a crash."""
        follower = self.follower
        for term, earlier in ((self.first, None), (self.second, self.first)):
            while follower.low != (term.number, term.end):
                try:
                    self.check_reach(follower.open())
                    follower.follow(term, earlier, self.chance)
                except FailedCallError:
                    self.tally["errors"] += 1
                except DamageError:
                    if not self.is_ahead_of_its_syncs:
                        raise
                    return
                finally:
                    follower.close()
                self.check_images()
                if self.chance.random() < 0.5:
                    crashed = lib.sim_image(follower.disk, lib.SIM_POWER_CUT)
                    lib.sim_disk_free(follower.disk)
                    follower.disk = crashed
        lib.sim_crash_point(follower.disk, b"the end, at call")
        self.check_images()


def run_trial(seed, is_in_sync, **plan):
    with founded(seed) as (disk, config, first, second):
        trial = Trial(seed, is_in_sync, disk, config, first, second)
        disk.unwatched = False
        disk.plan = {"crash_odds": 1, "writeback_odds": 3} | plan
        try:
            trial.run()
        finally:
            lib.sim_disk_free(trial.follower.disk)
    return trial.tally


def run_trials(count, is_in_sync, **plan):
    tallies = (run_trial(seed, is_in_sync, **plan) for seed in range(count))
    return sum(tallies, collections.Counter())


@pytest.mark.parametrize("is_in_sync", [True, False])
def test_a_follower_keeps_what_it_has_synced_and_nothing_that_it_has_cut(is_in_sync):
    tally = run_trials(5, is_in_sync)
    assert tally["crash points"] > 1500
    assert tally["caught up"] > 300


@pytest.mark.parametrize("is_in_sync", [True, False])
def test_it_does_so_while_its_calls_and_syncs_fail(is_in_sync):
    troubles = {"failure_odds": 150, "sync_failure_odds": 12, "hiccup_odds": 20}
    assert run_trials(20, is_in_sync, crash_odds=6, **troubles)["errors"] > 50


@pytest.mark.parametrize("skip", ["SEGMENT_SYNC", "DIRECTORY_SYNC", "INDEX_SYNC", "ROOT_SYNC"])
def test_a_disk_that_skips_a_duty_is_caught(skip):
    with pytest.raises(BrokenPromiseError):
        run_trial(1, is_in_sync=True, skip=getattr(lib, f"SIM_SKIP_{skip}"))
