"""The process: its listening sockets, its signals and its event loop."""
