"""How long a channel has held its unacked deliveries, at no cost for each delivery."""

import bisect

from spillq.amqp._codec import Unacked
from spillq.amqp._session.settling import Holder

MAX_MARKS = 256


class Ages:
    """Each look marks the time by which the latest tag had gone out. So no age is overstated."""

    def __init__(self, unacked: Unacked) -> None:
        self._unacked = unacked
        self._marks: list[tuple[int, float]] = []

    def look(self, now: float) -> dict[Holder, float]:
        """The seconds for which each holder has had its oldest."""
        marks = self._marks
        if not (oldest := self._unacked.oldest()):
            marks.clear()
            return {}
        if not marks or marks[-1][0] < self._unacked.last_tag:
            marks.append((self._unacked.last_tag, now))
        places = {holder: bisect.bisect_left(marks, (tag,)) for holder, tag in oldest.items()}
        ages = {holder: now - marks[place][1] for holder, place in places.items()}
        needed = set(places.values())
        kept = range(min(needed), len(marks))
        if len(kept) > MAX_MARKS + 2 * len(needed):  # one delivery is stuck, and others go on
            needed.update(kept[::-2])
            self._marks = [marks[place] for place in sorted(needed)]
        else:
            del marks[: kept.start]
        return ages
