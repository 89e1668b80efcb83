"""Recovers a store from each crash image, and judges what it holds."""

from collections import Counter

from crash import model
from crash.simulator import describe, ffi, lib, text

FAULTS = {lib.SIM_KILL: "kills", lib.SIM_POWER_CUT: "power cuts", lib.SIM_DAMAGE: "damaged images"}

MOST_REMAINS = {
    "messages": 0,
    "message_bytes": 0,
    "live_bytes": 0,
    "items": 0,
    "segments": 1,
    "files": 5,  # the root, the index, the ring, a spare and that segment
    "index_pages": 1,
    "index_bytes": 1 << 20,
}


class ViolationError(AssertionError):
    """The store broke a promise."""


def require(condition, problem):
    if not condition:
        raise ViolationError(problem)


def crash_points(tally):
    return tally["kills"] + tally["power cuts"]


class Checker:
    def __init__(self, random, clock):
        self.random, self.clock = random, clock
        self.tally = Counter()
        self.recovery_crash_odds = (400, 400, 1000, 0)  # by how many were already cut short
        self.readout = ffi.new("sim_readout *")

    def close(self):
        lib.sim_readout_free(self.readout)

    def check_image(self, image, config, history, lost_cache=False, depth=0):
        """Uses the image up. Crashes in its recovery are checked too."""
        lost_cache |= image.lost_cache
        damaged = image.fault == lib.SIM_DAMAGE
        image.calm = True
        image.plan.crash_odds = 0 if damaged else self.recovery_crash_odds[depth]
        image.plan.damage_odds = 0
        compact_first, drain = self.random.random() < 0.1, self.random.random() < 0.2
        try:
            lib.sim_recover(image, config, compact_first, drain, self.readout)
            self.tally[FAULTS[image.fault]] += 1
            require(image.leaks == 0, "files were left open")
            if damaged:
                self.tally["damage reported"] += self._judge_damaged(history)
                if not drain:  # opening and closing must not have made the damage look sound
                    lib.sim_recover(image, config, False, False, self.readout)
                    self._judge_damaged(history)
            else:
                self.judge(history, lost_cache)
                self._judge_remains(drain)
            while inner := lib.sim_next_image(image):
                self.tally["in recovery"] += 1
                self.check_image(inner, config, history, lost_cache, depth + 1)
        except ViolationError as error:
            raise ViolationError(f"after {text(image.origin)}: {error}") from None
        finally:
            lib.sim_disk_free(image)

    def judge(self, history, lost_cache):
        """Returns the state that was read out, if it is one of those allowed."""
        if self.readout.status != lib.SQ_OK:
            raise ViolationError(self._failure())
        found = self.rows()
        if found not in self._allowed(history, lost_cache):
            raise ViolationError(self._mismatch(found, list(self._allowed(history, lost_cache))))
        require(self.readout.next_id > history.highest_id, "an id would be given out again")
        return found

    def _judge_remains(self, drained):
        if drained:
            self.tally["drained"] += 1
            for name, most in MOST_REMAINS.items():
                left = getattr(self.readout.remains, name)
                require(left <= most, f"a drained store still has {left} {name}")

    def _judge_damaged(self, history):
        """Returns whether the damage was reported. If not, it must have been harmless."""
        readout = self.readout
        if readout.status not in (lib.SQ_OK, lib.SQ_CORRUPT):
            raise ViolationError(self._failure())
        if readout.status == lib.SQ_OK and not readout.met_damage:
            self.judge(history, lost_cache=True)
            return False
        found, allowed = self.rows(), list(self._allowed(history, lost_cache=True))
        whole = readout.status == lib.SQ_OK
        require(whole or text(readout.call.file), "a report of damage names no file")
        if not any(model.agrees_despite_damage(found, state, whole=whole) for state in allowed):
            raise ViolationError(self._mismatch(found, allowed))
        return True

    def rows(self):
        found = ffi.buffer(self.readout.rows, self.readout.size)[:] if self.readout.size else b""
        return model.as_of(self.clock[0], found)

    def _allowed(self, history, lost_cache):
        return (model.as_of(self.clock[0], state) for state in history.allowed(lost_cache))

    def _failure(self):
        readout = self.readout
        return f"the {text(readout.stage)} failed with {describe(readout.status, readout.call)}"

    @staticmethod
    def _mismatch(found, allowed):
        return (
            f"the store holds none of the {len(allowed)} allowed states. "
            f"Against the oldest: {model.difference(found, allowed[-1])}"
        )
