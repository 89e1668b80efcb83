"""The AMQP 0-9-1 server behind `spillq serve`. It has no public names, and uses only public ones.

From the bottom up:

- the wire: `_methods`, `_faults`, `_tables`, `_codec`, `_properties`, `_arguments` and `_link`;
- what clients share: `_tasks`, `_settings`, `_mishaps`, `_flow`, `_disk`, `_dispatch`, `_bounded`,
  `_changes`, `_exchanges`, `_queues` and `_broker`;
- a client: `_credentials`, `_handshake`, the parts of a channel, `_channel`, `_leftovers` and
  `_connection`;
- the process: `_listening`, `_server`, `_reloading` and `_main`.
"""

__all__: list[str] = []
