"""huey on spillq, where a task whose worker is killed comes back."""

from spillq.contrib.huey._huey import SpillqHuey

__all__ = ["SpillqHuey"]
