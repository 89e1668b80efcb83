"""The rules of docs/paging.md, one message at a time and with no regard for speed."""

from bisect import insort

TICKS, QUOTA, LEAST_SURPLUS = 1001, 8000, 4096


class V1Model:
    """Messages are their seqs. Held bodies go last in a pass, as they do while the rates are 0."""

    def __init__(self, lazy, segment_entries, embed_below):
        self.lazy, self.segment, self.embed_below = lazy, segment_entries, embed_below
        self.q4, self.q3, self.delta, self.q2, self.q1 = self.stages = [], [], [], [], []
        self.embedded = []  # by seq
        self.held_bodies = set()  # U
        self.start = self.ticks = 0
        self.target = None

    def sizes(self):
        return tuple(map(len, self.stages))

    def edge(self, seq):
        return (seq // self.segment + 1) * self.segment

    def ready_bodies(self):
        embedded = sum(self.embedded[seq] for stage in (self.q2, self.q3) for seq in stage)
        return len(self.q1) + len(self.q4) + embedded

    def add_to_delta(self, seq):
        self.start = min(self.start, seq) if self.delta else seq
        insort(self.delta, seq)

    def publish(self, size):
        seq = len(self.embedded)
        self.embedded.append(size < self.embed_below)
        if self.lazy:
            self.add_to_delta(seq)
        else:
            (self.q1 if self.q3 else self.q4).append(seq)
        self.tick()

    def page_in(self):
        count = 0
        while count == 0:
            self.start = self.edge(self.start)
            while count < len(self.delta) and self.delta[count] < self.start:
                count += 1
        self.q3 += self.delta[:count]
        del self.delta[:count]
        self.refill_from_q2()

    def refill_from_q2(self):
        if not self.delta:
            self.q3 += self.q2
            self.q2.clear()

    def refill(self):
        self.refill_from_q2()
        if self.lazy or self.q3:
            return
        if self.delta:
            self.page_in()
        else:
            self.q4 += self.q1
            self.q1.clear()

    def fetch(self):
        if self.q4:
            seq = self.q4.pop(0)
            if not self.embedded[seq]:
                self.held_bodies.add(seq)
            return seq
        if not self.q3:
            self.page_in()
        seq = self.q3.pop(0)
        self.refill()
        return seq

    def requeue(self, seqs):
        head, start = self.q3[0] if self.q3 else None, self.start if self.delta else None
        for seq in sorted(seqs):
            if not self.lazy and (head is None or seq < head):
                insort(self.q4, seq)
            elif start is None or seq < start:
                insort(self.q3, seq)
            else:
                self.add_to_delta(seq)
        self.held_bodies -= set(seqs)
        self.tick()

    def ack(self, seqs):
        self.held_bodies -= set(seqs)

    def drop(self, seqs):
        for stage in self.stages:
            stage[:] = [seq for seq in stage if seq not in seqs]
        self.refill()

    def set_target(self, target):
        lower = target is not None and (self.target is None or target < self.target)
        self.target = target
        if lower:
            self.page_out()

    def tick(self):
        self.ticks = (self.ticks + 1) % TICKS
        if self.ticks == 0:
            self.page_out()

    def page_out(self):
        while self.run_pass():
            pass

    def settle(self):
        before = None
        while before != (before := (self.sizes(), len(self.held_bodies))):
            self.run_pass()

    def drop_held_bodies(self, most):
        dropped = sorted(self.held_bodies, reverse=True)[: max(most, 0)]
        self.held_bodies -= set(dropped)
        return len(dropped)

    def run_pass(self):
        """Returns whether it was cut short."""
        if self.target is None:
            return False
        if not self.lazy:
            return any([self.release_bodies(), self.release_positions()])
        self.drop_held_bodies(self.ready_bodies() + len(self.held_bodies) - self.target)
        while len(self.q3) > self.target:
            self.add_to_delta(self.q3.pop())
        return False

    def release_bodies(self):
        ready = self.ready_bodies()
        excess = max(0, ready + len(self.held_bodies) - self.target)
        quota = min(excess, QUOTA)
        while quota and ready > self.target and (self.q1 or self.q4):
            if self.q1:
                (self.q2 if self.delta else self.q3).append(seq := self.q1.pop(0))
            else:
                self.q3.insert(0, seq := self.q4.pop())
            quota -= 1
            ready -= not self.embedded[seq]
        quota -= self.drop_held_bodies(quota)
        return excess > QUOTA and quota == 0

    def release_positions(self):
        n = len(self.q2) + len(self.delta) + len(self.q3)
        if self.target == 0:
            allowed = min(len(self.q3), self.segment)
        else:
            allowed = max(self.segment, n - n * n // (n + self.target))
        surplus = len(self.q2) + len(self.q3) - allowed
        if surplus < LEAST_SURPLUS:
            return False
        for _ in range(min(surplus, QUOTA)):
            if self.q3[-1] >= self.edge(self.q3[0]):
                self.add_to_delta(self.q3.pop())
            elif self.q2:
                self.add_to_delta(self.q2.pop(0))
        return surplus > QUOTA
