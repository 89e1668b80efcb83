"""The AMQP 0-9-1 server behind `spillq serve`. It has no public names, and uses only public ones.

Its parts are `_wire`, `_broker`, `_session`, `_management`, `_http` and `_server`, and each imports
only earlier ones. The extension `_codec` belongs to the wire. `_session/connection.py` is the place
to start reading.
"""

__all__: list[str] = []
