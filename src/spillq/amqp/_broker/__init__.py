"""What all connections share: queues, exchanges, dispatch and flow control."""
