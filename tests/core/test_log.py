"""Appending frames, and finding them again after a kill."""

import errno
import random
import struct

import pytest
from encoding import remaining, varints
from folder_disk import flip
from internals import CoreError, core, crc, ffi, must, result

RING, STORE_ID, EPOCH = 4096, 5, 1
HEAD_FRAME = 57


def as_bytes(data):
    return {"data": ffi.from_buffer(data), "size": len(data)}


def extents_of(frame):
    count = core.sq_frame_payloads_left(frame)
    taken = [core.sq_frame_take_payload(frame) for _ in range(count)]
    return [(extent.position, extent.size, extent.checksum) for extent in taken]


class Log:
    """A log, and a list of the frames that it must hold."""

    def __init__(self, disk, segment_size, map_ring):
        self.disk, self.segment_size = disk, segment_size
        self.config = ffi.new("sq_config *", {"ring_size": RING, "map_ring": map_ring})
        self.log, self.reader = ffi.new("sq_log *"), ffi.new("sq_reader *")
        self.stream = ffi.new("sq_stream *")
        self.frames, self.payloads = [], []
        self._init()
        must(core.sq_log_start, self.log, self.config, 0, EPOCH)

    def _init(self):
        core.sq_log_init(self.log, self.disk.table, STORE_ID, self.segment_size)
        core.sq_reader_init(self.reader, self.log, 0)

    def close(self):
        core.sq_reader_close(self.reader)
        core.sq_log_close(self.log)

    def append(self, *bodies, suffix=b"", records=b"records", sync_follows=False):
        array = ffi.new("sq_bytes[]", [as_bytes(body) for body in bodies])
        draft = {"bodies": array, "body_count": len(bodies), "sync_follows": sync_follows}
        draft |= {"records": as_bytes(records), "suffix": as_bytes(suffix)}
        frame = ffi.new("sq_frame *")
        draft = ffi.new("sq_draft *", draft)
        core.sq_draft_measure(draft)
        must(core.sq_log_append, self.log, draft, ffi.NULL, frame)
        extents = extents_of(frame)
        assert remaining(frame.records) == records
        self.frames.append((frame.position, records, extents))
        self.payloads += zip(extents, (body + suffix for body in bodies), strict=True)
        return frame

    def append_quickly(self, body, records):
        """Returns False if the frame would have to take the long way."""
        frame = ffi.new("sq_fast_frame *")
        if not core.sq_fast_begin(self.log, len(body), frame):
            return False
        extent = core.sq_fast_payload(frame, as_bytes(body[:3]), as_bytes(body[3:]))
        ffi.memmove(frame.records, records, len(records))
        frame.records += len(records)
        core.sq_fast_end(self.log, frame)
        must(core.sq_log_outlive_kill, self.log)
        extent = (extent.position, extent.size, extent.checksum)
        self.frames.append((frame.position, records, [extent]))
        self.payloads.append((extent, body))
        return True

    def sync(self):
        must(core.sq_log_sync, self.log, self.log.tail)

    def read(self, extent):
        payload = result("sq_payload *", core.sq_reader_load, self.reader, self.stream, extent)
        data = bytes(ffi.buffer(payload.bytes, payload.size))
        core.sq_payload_release(payload)
        return data

    def kill_and_replay(self):
        self.close()
        self._init()
        end, seen = result("uint64_t", core.sq_log_recover, self.log, 0, EPOCH), []

        @ffi.callback("sq_frame_visitor")
        def visit(context, frame, call):
            seen.append((frame.position, remaining(frame.records), extents_of(frame)))
            return core.SQ_OK

        must(core.sq_log_replay, self.log, 0, visit, ffi.NULL)
        must(core.sq_log_start, self.log, self.config, end, EPOCH + 1)
        return seen

    def check_payloads(self):
        for extent, data in self.payloads:
            assert self.read(extent) == data, extent

    def check(self):
        self.check_payloads()
        assert self.kill_and_replay() == self.frames
        self.check_payloads()

    def segment_files(self):
        return sorted(self.disk.path.glob("*.seg"))


@pytest.fixture(params=["mapped", "unmapped"])
def new_log(disk, request):
    made = []

    def new_log(segment_size=1 << 20):
        made.append(Log(disk, segment_size, request.param == "mapped"))
        return made[0]

    yield new_log
    made[0].close()


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.mark.parametrize("bodies", [[], [b"one"], [b"one", b"", b"three"]])
def test_a_frame_has_the_documented_layout(new_log, bodies):
    log = new_log()
    log.append(*bodies, suffix=b"+")
    log.sync()
    payloads = [body + b"+" for body in bodies]
    rows = b"".join(struct.pack("<II", len(payload), crc(payload)) for payload in payloads)
    contents = varints(len(bodies)) + rows + b"records"
    fields = struct.pack("<4I", EPOCH, HEAD_FRAME, sum(map(len, payloads)), len(contents))
    check = crc(struct.pack("<QQ", STORE_ID, HEAD_FRAME) + fields)
    parts = [struct.pack("<I", check), fields, *payloads, contents]
    expected = b"".join(parts) + struct.pack("<I", crc(contents, check))
    assert log.segment_files()[0].read_bytes()[HEAD_FRAME : log.log.tail] == expected


def test_the_end_of_the_ring_may_fall_anywhere_in_a_frame(new_log):
    log = new_log()
    size = log.append(b"body", suffix=b"tail").end - HEAD_FRAME
    for before_end in range(size + 1):
        log.append(noise((-log.log.tail - (size - 8) - before_end) % RING))
        assert log.append(b"body", suffix=b"tail").position % RING == -before_end % RING
    log.check()


def test_a_segment_may_end_with_any_room_to_spare(new_log):
    log = new_log(segment_size=4096)
    overhead = log.append(b"").end - HEAD_FRAME
    for spare in range(65):
        core.sq_log_seal(log.log, ffi.new("sq_call *"))
        filled = log.append(noise(4096 - HEAD_FRAME - overhead - spare))
        assert (log.append(b"").position == filled.end) == (spare >= overhead)
    log.check()
    assert max(file.stat().st_size for file in log.segment_files()) == 4096


@pytest.mark.parametrize("segment_size", [4096, 1 << 20])
def test_frames_larger_than_the_ring(new_log, segment_size):
    log = new_log(segment_size)
    for size in (RING - 1, RING, RING + 1, 10, 300_000, 10):
        log.append(noise(size))
    log.append(*[noise(size) for size in range(600)], suffix=b"each")
    log.append(records=noise(200_000))
    log.check()


@pytest.mark.parametrize("seed", range(5))
def test_a_random_mix_of_frames_flushes_and_syncs(new_log, seed):
    log, rng = new_log(segment_size=16384), random.Random(seed)
    for _ in range(300):
        sizes = [rng.randrange(rng.choice([2, 100, 3000])) for _ in range(rng.randrange(4))]
        log.append(*map(rng.randbytes, sizes), records=rng.randbytes(rng.randrange(1, 30)))
        if rng.random() < 0.05:
            log.sync()
        elif rng.random() < 0.05:
            must(core.sq_log_flush, log.log)
        assert log.log.synced <= log.log.written <= log.log.tail <= log.log.written + RING
    log.check()


@pytest.mark.parametrize("segment_size", [4096, 1 << 20])
def test_quick_frames_keep_inside_the_ring_and_the_segment(new_log, segment_size):
    log, rng, quick = new_log(segment_size), random.Random(segment_size), 0
    for _ in range(1000):
        body, records = rng.randbytes(rng.randrange(200)), noise(core.SQ_FAST_RECORDS)
        if log.append_quickly(body, records):
            quick += 1
        else:
            log.append(body, records=records)
        if rng.random() < 0.02:
            core.sq_log_seal(log.log, ffi.new("sq_call *"))
        assert log.log.tail <= min(log.log.limit, log.log.written + RING)
    assert quick > 500
    log.check()


@pytest.mark.parametrize("reach", [0, 100, RING, 3 * RING + 1])
@pytest.mark.parametrize("pieces", [1, 64])
@pytest.mark.parametrize("followed", [False, True])
def test_an_abandoned_frame_is_never_seen_and_harms_no_other(
    new_log, disk, reach, pieces, followed
):
    log = new_log()
    for size in range(100, 130):
        log.append(noise(size))
    tail = log.log.tail
    disk.before_write = lambda size, offset: -errno.EIO if offset + size > tail + reach else None
    with pytest.raises(CoreError, match="SQ_IO"):
        log.append(*[noise(8 * RING // pieces)] * pieces)
    disk.before_write = lambda size, offset: None
    assert log.log.tail == tail
    if followed and not log.append_quickly(b"after", b"records"):
        log.append(b"after")
    log.check()


def test_writeback_starts_early_only_before_a_sync_and_stands_in_for_none(new_log, disk):
    log, half = new_log(segment_size=8 << 20), 1 << 19
    log.append(noise(2 * half))
    assert disk.started_syncs == []
    log.append(*[noise(half // 8)] * 24, sync_follows=True)
    assert disk.started_syncs == [(n * half, half) for n in (2, 3, 4)]
    assert log.log.synced == 0
    log.sync()
    assert "sync" in disk.events
    log.check()


def test_a_spent_payload_that_is_written_again_is_not_listed(new_log):
    reader = new_log().reader
    reader.shared.budget = 1 << 20
    payload = core.sq_payload_new(8192)
    core.sq_reader_offer(reader, 100, payload)
    core.sq_payloads_retire(ffi.addressof(reader.shared), 100)
    core.sq_reader_offer(reader, 9000, payload)
    assert (reader.shared.count, reader.shared.bytes, payload.references) == (0, 8192, 2)
    core.sq_payload_release(payload)


def test_a_sync_covers_each_segment_and_new_names_once(new_log, disk):
    log = new_log(segment_size=4096)
    for _ in range(3):
        log.append(noise(3000))
    for expected in (["sync"] * 3 + ["sync_directory"], ["sync"]):
        log.append(b"more")
        disk.events.clear()
        log.sync()
        log.sync()
        assert [event for event in disk.events if event[0] != "write"] == expected


@pytest.mark.parametrize("offset", [0, 4, 8, 12, 16, 30, -1])
def test_a_bad_frame_below_a_stamp_is_damage(new_log, offset):
    log = new_log()
    frame = log.append(b"body")
    log.sync()
    flip(log.segment_files()[0], offset + (frame.position if offset >= 0 else frame.end))
    with pytest.raises(CoreError, match=f"SQ_CORRUPT: 0+.seg is damaged at offset {HEAD_FRAME}"):
        log.kill_and_replay()


def test_a_later_frame_is_stamp_enough(new_log, disk):
    log = new_log()
    frame = log.append(b"body")
    log.sync()
    log.append(noise(200_000))  # so that the search for a stamp crosses windows
    log.append(b"stamped")
    must(core.sq_log_flush, log.log)
    flip(log.segment_files()[0], frame.position)
    flip(log.segment_files()[0], frame.end)
    (disk.path / "spillq.ring").unlink()
    with pytest.raises(CoreError, match="SQ_CORRUPT"):
        log.kill_and_replay()


@pytest.mark.parametrize("offset", [0, 21, 30])
def test_a_bad_frame_above_every_stamp_is_a_torn_tail(new_log, offset):
    log = new_log()
    log.append(b"kept")
    log.sync()
    torn = log.append(b"torn")
    log.append(b"whole, but behind it")
    must(core.sq_log_flush, log.log)
    flip(log.segment_files()[0], torn.position + offset)
    assert log.kill_and_replay() == log.frames[:1]


def test_a_bad_body_below_a_stamp_is_reported_when_it_is_read(new_log):
    log = new_log()
    log.append(b"bad", b"good")
    log.sync()
    (bad, _), (good, _) = log.payloads
    flip(log.segment_files()[0], bad[0])
    assert log.kill_and_replay() == log.frames
    assert log.read(good) == b"good"
    with pytest.raises(CoreError, match=f"SQ_CORRUPT: .* offset {bad[0]}: the body fails"):
        log.read(bad)
