"""What the clients of one queue have been told, and whether a sound cluster could have told it.

Messages are numbered in the order of their publishing. The one consumer is exclusive, so each of
its sessions starts at the head of the queue.
"""

import dataclasses
import random


def body_of(number):
    chance = random.Random(number)
    return b"%d " % number + chance.randbytes(chance.choice([10, 200, 200, 5000, 60_000]))


@dataclasses.dataclass
class History:
    published: int = 0
    confirmed: set = dataclasses.field(default_factory=set)
    seen: set = dataclasses.field(default_factory=set)
    unacked: set = dataclasses.field(default_factory=set)  # seen, and no ack was ever sent
    session: set = dataclasses.field(default_factory=set)
    firsts: list = dataclasses.field(default_factory=list)
    faults: list = dataclasses.field(default_factory=list)

    def deliver(self, body):
        number = int(body.partition(b" ")[0])
        if number >= self.published or body != body_of(number):
            self.faults.append(f"{number} is unexpected")
        if number in self.session:
            self.faults.append(f"{number} is there twice")
        if number not in self.seen:
            if missing := self.unacked - self.session:
                self.faults.append(f"{min(missing)} was delivered, and then taken back")
                self.unacked -= missing
            self.firsts.append(number)
            self.seen.add(number)
            self.unacked.add(number)
        self.session.add(number)
        return number

    def verdict(self):
        """Once the queue has been drained. An unconfirmed publish may arrive late, or never."""
        order = [number for number in self.firsts if number in self.confirmed]
        lost = sorted(self.confirmed - self.seen)
        faults = [*self.faults, *([f"{len(lost)} are lost, from {lost[0]}"] if lost else [])]
        return faults + (["confirmed messages are reordered"] if order != sorted(order) else [])
