"""spillq as the storage of other Python queues. Each module uses only spillq's public names."""

__all__: list[str] = []
