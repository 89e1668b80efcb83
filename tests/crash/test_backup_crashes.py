"""A backup of a store in use, with a crash of its target at every I/O call."""

import pytest

from crash import model
from crash.simulator import ffi, lib
from crash.workload import Workload

UNTROUBLED = dict.fromkeys(
    ("crash_odds", "damage_odds", "failure_odds", "sync_failure_odds", "memory_failure_odds"), 0
)


def opened_from(image, source):
    """The state that the image opens with, or None if it is refused as damaged."""
    readout = source.checker.readout
    image.unwatched = True
    lib.sim_recover(image, source.config, False, False, readout)
    lib.sim_disk_free(image)
    if readout.status == lib.SQ_CORRUPT and ffi.string(readout.stage) == b"open":
        return None
    assert readout.status == lib.SQ_OK
    return source.checker.rows()


def keep_busy(source, operations):
    for _ in range(operations):
        source.queue_operation()
    source.step()
    source.checkpoint()


@pytest.mark.parametrize("seed", [1, 3, 8])
def test_a_backup_that_is_cut_short_never_passes_for_a_whole_one(seed):
    target = lib.sim_disk_new(seed)
    target.plan = {"crash_odds": 1, "writeback_odds": 4}
    backup, done = ffi.new("sq_backup **"), ffi.new("bool *")
    with Workload(seed, UNTROUBLED) as source:
        source.open()
        keep_busy(source, 150)
        expected = source.model.encode()
        table = ffi.addressof(target.table)
        source.attempt("backup", lib.sq_backup_begin, source.store, table, backup)
        while not done[0]:
            keep_busy(source, 15)
            source.attempt("backup", lib.sq_backup_step, backup[0], done)
        lib.sq_backup_end(backup[0], source.call)
        assert source.model.encode() != expected
        expected = model.as_of(source.clock[0], expected)

        images = iter(lambda: lib.sim_next_image(target), ffi.NULL)
        outcomes = {opened_from(image, source) for image in images}
        assert outcomes == {b"", None, expected}  # no file yet, refused, or whole
        for _ in range(20):
            assert opened_from(lib.sim_image(target, lib.SIM_POWER_CUT), source) == expected
    lib.sim_disk_free(target)
