"""The B+tree against a sorted dict."""

import random
import tempfile
from pathlib import Path

from folder_disk import FolderDisk
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from index_tree import DAMAGED, DELAYED, GHOST, HELD, READY, Entry, Tree, key_of
from internals import NEVER, core
from seeded import seeded

IDS = 6000
TIMED = HELD | DELAYED

keys = st.builds(key_of, st.integers(1, 3), st.integers(0, IDS))
spans = st.tuples(keys, keys).map(sorted)
cursors = st.integers(0, 2)
counts = st.sampled_from([1, 2, 30, 51, 52, 400, 2500])
strides = st.sampled_from([1, 2, 7])
filters = st.sampled_from([(READY, NEVER), (READY, 2000), (HELD | DAMAGED, NEVER)])
seeds = st.integers(0, 1000)


def random_entry(rng):
    deadline = rng.randrange(10_000) if rng.random() < 0.1 else NEVER
    due = rng.randrange(1, 10_000) if rng.random() < 0.05 else 0
    mark = DELAYED if due and rng.random() < 0.5 else READY
    return Entry(rng.getrandbits(64), mark, GHOST if rng.random() < 0.02 else mark, deadline, due)


class TreeMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.disk = FolderDisk(Path(self.folder.name))
        self.tree = Tree(self.disk, cache=1)
        self.model, self.saved = {}, {}

    def teardown(self):
        try:
            self.check_everything()
            self.reopen()
            self.check_everything()
        finally:
            self.tree.close()
            self.disk.release()
            self.folder.cleanup()

    def within(self, span):
        return sorted(key for key in self.model if span[0] <= key < span[1])

    @initialize(cache=st.sampled_from([1, 6, 36, 1000]), backlog=st.sampled_from([0, 300, 4400]))
    def start(self, cache, backlog):
        self.tree.cache = self.tree.nodes.limit = cache
        self.put(key_of(2, 0), backlog, 1, "rising", 0, 0)

    @rule(
        first=keys,
        count=counts,
        stride=strides,
        order=st.sampled_from(["rising", "falling", "shuffled"]),
        seed=seeds,
        cursor=cursors,
    )
    def put(self, first, count, stride, order, seed, cursor):
        rng = random.Random(seed)
        chosen = [(first[0], first[1] + i * stride) for i in range(count)]
        if order == "shuffled":
            rng.shuffle(chosen)
        for key in reversed(chosen) if order == "falling" else chosen:
            self.model[key] = random_entry(rng)
            self.tree.put(key, self.model[key], cursor)

    @rule(first=keys, count=counts, stride=strides, seed=seeds)
    def put_in_bulk(self, first, count, stride, seed):
        rng = random.Random(seed)
        entries = {(first[0], first[1] + i * stride): random_entry(rng) for i in range(count)}
        self.model |= entries
        self.tree.put_in_bulk(entries)

    @rule(span=spans, spared=st.sampled_from([0, 0.02, 0.5]), seed=seeds, cursor=cursors)
    def remove(self, span, spared, seed, cursor):
        rng = random.Random(seed)
        for key in self.within(span)[:: rng.choice([1, -1])]:
            if rng.random() >= spared:
                assert self.tree.remove(key, cursor) == self.model.pop(key)

    @rule(span=spans, count=counts, mark=st.sampled_from([READY, HELD, DAMAGED]), cursor=cursors)
    def mark(self, span, count, mark, cursor):
        for key in self.within(span)[:count]:
            self.tree.mark(key, mark, cursor)
            self.model[key] = self.model[key]._replace(mark=mark)

    @rule(key=keys, cursor=cursors)
    def get(self, key, cursor):
        assert self.tree.get(key, cursor) == self.model.get(key)

    @rule(span=spans, marks=st.sampled_from([HELD, GHOST, READY | DAMAGED]), cursor=cursors)
    def find_by_mark(self, span, marks, cursor):
        expected = [key for key in self.within(span) if self.model[key].mark & marks]
        assert [key for key, _ in self.tree.find(*span, marks, cursor=cursor)] == expected

    @rule(span=spans, due=st.integers(0, 10_000), cursor=cursors)
    def find_by_deadline(self, span, due, cursor):
        entries = ((key, self.model[key]) for key in self.within(span))
        ready = [(key, entry) for key, entry in entries if entry.mark == READY]
        deadlines = [entry.deadline for _, entry in ready]
        assert self.tree.earliest(*span) == min(deadlines, default=NEVER)
        expected = [(key, entry) for key, entry in ready if entry.deadline <= due]
        assert list(self.tree.find(*span, READY, due, cursor)) == expected

    @rule(span=spans, due=st.integers(0, 10_000), cursor=cursors)
    def find_by_end_of_delay_or_lease(self, span, due, cursor):
        entries = ((key, self.model[key]) for key in self.within(span))
        timed = [(key, entry) for key, entry in entries if entry.mark & TIMED and entry.due]
        ends = [entry.due for _, entry in timed]
        assert self.tree.earliest(*span, TIMED) == min(ends, default=NEVER)
        expected = [(key, entry) for key, entry in timed if entry.due <= due]
        assert list(self.tree.find(*span, TIMED, due, cursor)) == expected

    def matching(self, span, marks, due):
        entries = ((key, self.model[key]) for key in self.within(span))
        return [key for key, entry in entries if entry.mark & marks and entry.deadline <= due]

    @rule(span=spans, wanted=filters, count=counts, cursor=cursors)
    def find_last(self, span, wanted, count, cursor):
        """Each search ends at the previous match, so most start under the cursor."""
        start, end = span
        for expected in [*reversed(self.matching(span, *wanted)), None][:count]:
            end = self.tree.find_last(start, end, *wanted, cursor)
            assert end == expected

    @rule(first=keys, lanes=st.integers(1, 3), wanted=filters, cursor=cursors)
    def find_downwards(self, first, lanes, wanted, cursor):
        start, end, below = (first[0], 0), (first[0] + (lanes << 8), 0), first[1] + 1
        kept = [
            k for k in self.matching((start, end), *wanted) if k >= (start[0], 2**63) or k <= first
        ]
        found = [key for key, _ in self.tree.find(start, end, *wanted, cursor, below)]
        assert found == sorted(kept, key=lambda key: (key[0], -key[1]))

    @rule(earlier_written=st.booleans())
    def stage(self, earlier_written):
        """Later rules change the tree while this batch is on its way to the disk."""
        self.tree.unstage(earlier_written)
        self.tree.stage()

    @rule(bound=st.integers(0, 200), most=st.sampled_from([1, 5, 128]))
    def vacate(self, bound, most):
        self.tree.vacate(bound, most)

    @rule()
    def checkpoint(self):
        self.tree.checkpoint()
        self.saved = dict(self.model)

    @rule()
    def reopen(self):
        """Nothing written since the checkpoint may have harmed it."""
        self.tree.reopen()
        self.model = {key: old._replace(mark=old.reopened_mark) for key, old in self.saved.items()}

    @rule()
    def check_everything(self):
        self.tree.audit()
        assert list(self.tree.find()) == sorted(self.model.items())


TestTree = TreeMachine.TestCase
TestTree.settings = settings(seeded, max_examples=40, stateful_step_count=30)


class KeyedTreeMachine(TreeMachine):
    """It starts with deferred leaves, and keeps making more."""

    @initialize(seed=seeds)
    def start(self, seed):
        self.tree.flags = core.SQ_FLAG_KEYED
        self.tree.cache = self.tree.nodes.limit = 36
        self.put(key_of(2, 0), IDS, 1, "rising", 0, 0)
        self.checkpoint()
        self.reopen()
        self.scatter(seed)
        assert self.tree.nodes.deltas.count > 10

    @rule(seed=seeds)
    def scatter(self, seed):
        rng = random.Random(seed)
        for key in (key_of(2, rng.randrange(IDS)) for _ in range(300)):
            if key in self.model and rng.random() < 0.5:
                assert self.tree.remove(key) == self.model.pop(key)
            else:
                self.put(key, 1, 1, "rising", rng.getrandbits(32), 0)


TestKeyedTree = KeyedTreeMachine.TestCase
TestKeyedTree.settings = settings(seeded, max_examples=12, stateful_step_count=25)
