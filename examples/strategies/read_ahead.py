"""A paging strategy with a parameter: trickle, but it reads ahead by the consumer's rate.

spillq bench --strategy trickle --strategy read_ahead.py:ReadAhead --sweep ahead=0.5..8
"""

from spillq.paging import Activity, Pager, Stage, Strategy


class ReadAhead(Strategy):
    batch = 64

    def __init__(self, ahead: float = 2) -> None:
        """Keeps `ahead` times as many messages in RAM at the head as the last batch fetched."""
        self.ahead = ahead

    def rebalance(self, pager: Pager, activity: Activity) -> None:
        wanted = round(self.ahead * activity.fetched)
        if wanted and pager.size(Stage.DISK).messages:
            # Nothing that lies behind a full window of arrivals is needed yet.
            window = pager.list(Stage.ARRIVED, wanted)
            ids = range(window[-1].id) if len(window) == wanted else None
            missing = max(0, wanted - pager.size(Stage.Q4).messages)
            pager.move(Stage.DISK, Stage.Q4, missing, ids=ids)
