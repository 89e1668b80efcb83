"""Exchanges and bindings: the tables in memory, and the records that make them durable."""

from spillq._routing.listing import Binding, Exchange
from spillq._routing.router import Router
from spillq._routing.topology import Topology

__all__ = ["Binding", "Exchange", "Router", "Topology"]
