"""The AMQP 0-9-1 server behind `spillq serve`. It has no public names, and uses only public ones.

From the bottom up:

- the wire: `_methods`, `_faults`, `_codec`, `_tables`, `_properties` and `_link`;
- what clients share: `_tasks`, `_flow`, `_dispatch`, `_queues`, `_exchanges` and `_broker`;
- a client: `_handshake`, `_connection`, and `_channel` with its parts;
- the process: `_settings`, `_credentials`, `_listening`, `_server` and `_main`.
"""

__all__: list[str] = []
