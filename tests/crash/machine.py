"""A store on a simulated disk, through its opens, closes and crashes."""

import random
from contextlib import contextmanager

from crash import model
from crash.checker import Checker, ViolationError, require
from crash.simulator import describe, ffi, lib

MOST_OPENS = 1000
ERRORS_OF_A_FAILED_CALL = {lib.SQ_IO, lib.SQ_DISK_FULL, lib.SQ_NO_MEMORY, lib.SQ_FAILED}


class Machine:
    """Makes calls on the store, and checks every image that they give rise to.

    With `carry_on_odds`, one image in so many also becomes the disk that the run goes on with.
    """

    def __init__(self, seed, *, plan=None, carry_on_odds=0, **config):
        self.random = random.Random(seed)
        self.clock = ffi.new("int64_t *", 1)
        self.checker = Checker(self.random, self.clock)
        self.tally = self.checker.tally
        self.carry_on_odds = carry_on_odds
        self.troubled_opens = 50  # the disk then relents, or a long recovery might never end
        self.call = ffi.new("sq_call *")
        self.number = ffi.new("uint64_t *")
        tiny = {"segment_size": 4096, "ring_size": 4096, "map_ring": True}
        fixed = {"store_id": self.random.getrandbits(64), "manual_clock": self.clock}
        self.config = ffi.new("sq_config *", tiny | config | fixed)
        self.disk = lib.sim_disk_new(self.random.getrandbits(64))
        self.disk.plan = plan or {}
        self.store = None
        self.model = model.Store()
        self.handles = {}  # for each queue of the model
        self.history = model.History({0: b""})
        self.successor = None
        self.troubled = False  # an I/O call failed during the latest call
        self.nested = False
        self.doing = ""
        self.pages_read_at_open = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._abandon()
        if self.successor:
            lib.sim_disk_free(self.successor[0])
        self.checker.close()

    # Calls

    def attempt(self, doing, function, *arguments, tolerate=(), answers=()):
        """Returns the call's status, which must be SQ_OK or one of `answers` unless the disk gave
        it cause."""
        before, ring_size = self.disk.failures, self.ring_size()
        lib.sim_traced.store, lib.sim_traced.count = self.store or ffi.NULL, 0
        self.call.message = b""
        lib.sim_starve(self.disk)
        status = function(*arguments, self.call)
        lib.sim_starve(ffi.NULL)
        lib.sim_traced.store = ffi.NULL
        self.doing = doing
        self.troubled = self.disk.failures > before
        excused = self.troubled and (status in ERRORS_OF_A_FAILED_CALL or status in tolerate)
        excused |= status in answers
        excused |= status == lib.SQ_DISK_FULL and bool(self.config.disk_limit)
        if status != lib.SQ_OK and not excused:
            raise ViolationError(f"{doing} failed with {describe(status, self.call)}")
        self.tally["failed calls"] += status not in (lib.SQ_OK, *answers)
        self.tally["rings grown"] += self.ring_size() > ring_size
        self.tally["rings shrunk"] += 0 < self.ring_size() < ring_size
        return status

    def ring_size(self):
        """It is 0 while the store is not open."""
        return lib.sim_ring_size(self.store) if self.store else 0

    def record(self):
        self.history.record(self.model.encode())

    def conclude(self, status, confirms=None, commits=True):
        """Ends a call whose effects have been recorded. Returns whether it succeeded."""
        history = self.history
        self.tally["calls with deferred leaves"] += lib.sim_has_deferred_leaves(self.store)
        self.tally["calls with a sieve"] += lib.sim_has_sieved(self.store)
        lib.sim_crash_amid_stores(self.disk)
        self.check_images()
        if status != lib.SQ_FAILED:
            changed, history.returned = history.latest > history.returned, history.latest
            if status == lib.SQ_OK and changed and commits and self.config.sync_always:
                confirms = history.latest
        if status == lib.SQ_OK and confirms is not None:
            history.confirm(confirms)
        lib.sq_store_confirmed(self.store, self.number, self.call)
        history.confirm_id(self.number[0])
        lib.sim_crash_point(self.disk, b"the return after call")
        self.check_images()
        if self.nested:
            return status == lib.SQ_OK
        if self.successor:
            self._carry_on()
            self.open()
        elif (status != lib.SQ_OK or self.troubled) and lib.sq_store_check(
            self.store, self.call
        ) != lib.SQ_OK:
            self.reopen()
        return status == lib.SQ_OK

    @contextmanager
    def undisturbed(self, unwatched=True):
        disk = self.disk
        before = disk.calm, disk.unwatched
        disk.calm, disk.unwatched = True, unwatched
        yield
        disk.calm, disk.unwatched = before

    @contextmanager
    def _clock_at_zero(self):
        now, self.clock[0] = self.clock[0], 0
        yield
        self.clock[0] = now

    # Crashes

    def check_images(self):
        while image := lib.sim_next_image(self.disk):
            if image.fault != lib.SIM_DAMAGE:
                self.tally[f"during {self.doing}"] += 1
                if self.carry_on_odds and self.random.random() * self.carry_on_odds < 1:
                    self._choose_successor(image)
            try:
                self.checker.check_image(image, self.config, self.history)
            except ViolationError as error:
                raise ViolationError(f"during {self.doing}, {error}") from None

    def _choose_successor(self, image):
        if not self.successor:
            copy = lib.sim_image(image, lib.SIM_KILL)
            self.successor = copy, self.history.after_crash(image.lost_cache or copy.lost_cache)

    def crash(self, fault):
        """Goes on from a crash at this moment, with the store not yet open."""
        image = lib.sim_image(self.disk, fault)
        self.successor = image, self.history.after_crash(image.lost_cache)
        self._carry_on()

    def _carry_on(self):
        self._abandon()
        (self.disk, self.history), self.successor = self.successor, None
        self.tally["carried on"] += 1

    def _abandon(self):
        self.disk.calm = self.disk.unwatched = True
        self.disk.before_call = ffi.NULL
        if self.store:
            self._count_work()
            lib.sq_store_close(self.store, self.call)
            self._free_store()
        lib.sim_disk_free(self.disk)

    # Opening and closing

    def open(self):
        opened = ffi.new("sq_store **")
        for tries in range(MOST_OPENS):
            # Until the open returns, a power cut may have taken the stamp that would show damage.
            damage_odds, self.disk.plan.damage_odds = self.disk.plan.damage_odds, 0
            table = ffi.addressof(self.disk.table)
            self.disk.calm = tries >= self.troubled_opens
            status = self.attempt("open", lib.sq_store_open, table, self.config, opened)
            self.disk.calm = False
            self.store = opened[0] if status == lib.SQ_OK else None
            self.check_images()
            if self.successor:
                self._carry_on()
            self.disk.plan.damage_odds = damage_odds
            if self.store:
                return self._adopt_contents()
        raise ViolationError(f"the store does not open: {describe(status, self.call)}")

    def _adopt_contents(self):
        """Whichever allowed state the store opened with must now survive anything."""
        with self.undisturbed(), self._clock_at_zero():
            lib.sim_read_out(self.store, self.checker.readout)
        state = self.checker.judge(self.history, lost_cache=False)
        with self.undisturbed(), self._clock_at_zero():
            self.history = model.History({0: state}, highest_id=self.history.highest_id)
            handle, definition = ffi.new("sq_queue **"), ffi.new("sq_payload **")
            self.model = model.decode(state)
            for queue in self.model.queues:
                self.attempt("list", lib.sq_queue_next, self.store, handle[0], handle, definition)
                lib.sq_payload_release(definition[0])
                self.handles[queue] = handle[0]
                self.take_up(queue)
            self.history.returned = self.history.latest
        lib.sim_crash_point(self.disk, b"the end of the open, at call")
        self.pages_read_at_open = self.stats().pages_read
        self.tally["opens"] += 1

    def take_up(self, queue):
        """Does for a queue what a program does after each open."""

    def close(self):
        self._count_work()
        failed = lib.sq_store_check(self.store, self.call) != lib.SQ_OK
        if failed:
            self.doing = "close"
            status = lib.sq_store_close(self.store, self.call)
        else:
            status = self.attempt("close", lib.sq_store_close, self.store)
        self._free_store()
        require(self.disk.leaks == 0, "files were left open")
        self.check_images()
        if status == lib.SQ_OK:
            self.history.confirm(self.history.returned)
        lib.sim_crash_point(self.disk, b"the return after call")
        self.check_images()
        if self.successor:
            self._carry_on()

    def reopen(self):
        self.close()
        self.open()

    def stats(self):
        stats = ffi.new("sq_store_stats *")
        lib.sq_store_get_stats(self.store, stats, self.call)
        return stats

    def _count_work(self):
        stats = self.stats()
        self.tally["checkpoints"] += stats.checkpoints
        self.tally["repacked bytes"] += stats.repacked_bytes
        self.tally["bodies paged out"] += stats.page_outs
        if self.handles:  # so the readout after the open has already met every live page
            reread = max(0, stats.pages_read - self.pages_read_at_open)
            self.tally["pages evicted and read back"] += reread

    def _free_store(self):
        for handle in self.handles.values():
            lib.sq_queue_release(handle)
        lib.sq_store_free(self.store)
        self.store, self.model, self.handles = None, model.Store(), {}
