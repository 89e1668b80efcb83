"""The HTTP ports: the management API with its dashboard, and the metrics."""
