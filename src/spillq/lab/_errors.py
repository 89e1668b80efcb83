"""What can go wrong, sorted by whose fault it is."""


class ChoiceError(Exception):
    """An argument names something that does not exist or cannot work."""


class InputError(Exception):
    """A workload or a trace is refused."""


class RunError(Exception):
    """A run died, or lost count of its messages."""


class DismissedError(RunError):
    """A strategy's hook failed, so its queue went on as v2."""
