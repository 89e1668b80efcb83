"""An exchange and a binding as the router takes them.

The `number` of each is that of its record in the log, or 0 while it has none.
"""

from dataclasses import dataclass

from spillq._routing.listing import Exchange


@dataclass(slots=True, eq=False)
class DeclaredExchange:
    listed: Exchange
    number: int = 0
    revision: int = 0  # the number of the record that has changed it last

    @property
    def name(self) -> str:
        return self.listed.name

    @property
    def durable(self) -> bool:
        return self.listed.durable


@dataclass(slots=True)
class DeclaredBinding:
    source: str
    destination: str
    to_exchange: bool
    key: str
    arguments: bytes
    number: int = 0
