"""One client: its connection, its channels, and the methods that it sends."""
