"""Exchanges and bindings: declaring them, listing them, and the records that make them durable."""

from spillq._routing.listing import Binding, Exchange
from spillq._routing.topology import Topology

__all__ = ["Binding", "Exchange", "Topology"]
