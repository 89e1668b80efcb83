"""A channel's publisher confirms."""

import asyncio
from collections import deque

from spillq.amqp._broker.flow import Commits
from spillq.amqp._wire.link import Link
from spillq.amqp._wire.methods import Method


class Confirms:
    """Acks go out in order, so one frame answers all that a commit has covered."""

    def __init__(self, link: Link, channel: int, commits: Commits) -> None:
        self.pending: deque[tuple[int, int, int]] = deque()  # an id to wait for, a tag, a count
        self._link = link
        self._channel = channel
        self._commits = commits
        self._tag = 0
        self._is_following = False

    def ack_after(self, message_id: int, count: int) -> None:
        """For so many messages. An id of 0 waits for nothing but the acks before it."""
        self._tag += count
        if not message_id and not self.pending:
            asyncio.get_running_loop().call_soon(self.send_due)
        self.pending.append((message_id, self._tag, count))
        if self._is_following:
            self._commits.include(message_id)
        elif message_id:
            self._is_following = True
            self._commits.follow(message_id, self._note_commit)

    def nack(self) -> None:
        self.send_due()
        self._tag += 1
        self._link.send(self._channel, Method.BASIC_NACK, self._tag, False, False)

    def send_due(self) -> None:
        pending, confirmed = self.pending, self._commits.confirmed
        count = tag = 0
        while pending and pending[0][0] <= confirmed:
            _, tag, covered = pending.popleft()
            count += covered
        if count:
            self._link.send(self._channel, Method.BASIC_ACK, tag, count > 1)

    def _note_commit(self) -> bool:
        self.send_due()
        if self._commits.has_one_listener:  # so no other channel's confirms could share the write
            self._link.flush()
        self._is_following = bool(self.pending)
        return self._is_following

    def abandon(self) -> None:
        """The channel is closing, and its number may soon be another's."""
        self.send_due()
        self.pending.clear()
