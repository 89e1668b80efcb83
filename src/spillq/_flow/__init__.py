"""Flow control: waiting for messages and for room, credit, and alarms."""
