import random

from internals import core, ffi


def asked_for(reads):
    """The pages that were asked for before they were read, and all that were asked for."""
    scan, asked, in_time = ffi.new("sq_scan *"), [], set()
    for page in reads:
        in_time |= {page} if any(page in each for each in asked[-20:]) else set()
        core.sq_scan_note(scan, page)
        while core.sq_scan_wants_more(scan):
            wanted = core.sq_scan_take(scan)
            asked.append(range(wanted.first, wanted.first + wanted.count))
    return in_time, [page for each in asked for page in each]


def test_a_rough_ascent_is_read_ahead_once_despite_reads_elsewhere():
    chance = random.Random(1)
    ascent = sorted(range(50_000, 60_000), key=lambda page: page + chance.uniform(0, 30))
    reads = [each for n, page in enumerate(ascent) for each in [page] + [n] * (n % 20 == 0)]
    in_time, asked = asked_for(reads)
    assert len(in_time) > 9500
    assert len(asked) == len(set(asked)) <= len(ascent) + core.SQ_SCAN_LEAD


def test_scattered_reads_ask_for_nothing():
    assert asked_for(random.Random(1).choices(range(100_000), k=10_000)) == (set(), [])


def test_a_scan_that_starts_again_lower_down_is_followed():
    in_time, _ = asked_for([*range(90_000, 91_000), *range(1000)])
    assert set(range(200, 1000)) <= in_time
