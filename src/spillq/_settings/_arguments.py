"""A queue's options under RabbitMQ's names, and in its units."""

import logging
from collections.abc import Mapping
from datetime import timedelta
from typing import cast

from spillq import _core
from spillq._settings import _checks, _options

MAX_TTL_MILLISECONDS = 315_360_000_000  # ten years

SAME_UNITS = {
    "x-max-length": "max_length",
    "x-max-length-bytes": "max_bytes",
    "x-overflow": "overflow",
    "x-max-priority": "max_priority",
    "x-dead-letter-exchange": "dead_letter_exchange",
    "x-dead-letter-routing-key": "dead_letter_routing_key",
    "x-dead-letter-strategy": "dead_letter_strategy",
    "x-delivery-limit": "delivery_limit",
}

log = logging.getLogger("spillq")


def _paging(arguments: Mapping[str, object]) -> str:
    """Version 2 has no modes."""
    mode = _checks.choice(
        arguments.get("x-queue-mode", "default"), "x-queue-mode", ("default", "lazy")
    )
    implied = 1 if mode == "lazy" else 2
    if _checks.count(arguments.get("x-queue-version", implied), "x-queue-version", 1, 2) == 2:
        return "v2"
    return "lazy" if mode == "lazy" else "v1"


def _agrees(paging: object, name: str, arguments: Mapping[str, object]) -> bool:
    """The version and the mode each say only half of what `paging` does."""
    stored = _options.CHECKS["paging"](paging, "paging")
    settings = _options.settings_of(cast(_options.Paging, stored))
    if name == "x-queue-version":
        return (settings is None) == (_paging(arguments) == "v2")
    return getattr(settings, "lazy", False) == (_paging(arguments) == "lazy")


def _translate(name: str, arguments: Mapping[str, object]) -> tuple[str, object] | None:
    value = arguments[name]
    if name in ("x-queue-version", "x-queue-mode"):
        return "paging", _paging(arguments)
    if name == "x-message-ttl":
        return "message_ttl", timedelta(
            milliseconds=_checks.count(value, name, 0, MAX_TTL_MILLISECONDS)
        )
    if name == "x-delivery-limit" and _core.integer(value, name) < 0:
        return "delivery_limit", None
    if name not in SAME_UNITS:
        return None
    if value is None:
        raise TypeError(f"{name} cannot be None: leave it out")
    _options.CHECKS[SAME_UNITS[name]](value, name)
    return SAME_UNITS[name], value


def merge(
    queue: _options.Definition, options: Mapping[str, object], arguments: object
) -> dict[str, object]:
    """The options that were named, along with those that `arguments` stands for."""
    merged = dict(options)
    if arguments is None:
        return merged
    if not isinstance(arguments, Mapping):
        raise TypeError(f"arguments must be a mapping, not {type(arguments).__name__}")
    for name in arguments:
        if not isinstance(name, str):
            raise TypeError(f"the keys of arguments must be str, not {type(name).__name__}")
        if (translated := _translate(name, arguments)) is None:
            log.warning("Queue %s: the argument %r is ignored.", queue.quoted, name[:255])
            continue
        option, value = translated
        named, check = merged.setdefault(option, value), _options.CHECKS[option]
        if not (
            _agrees(named, name, arguments)
            if option == "paging"
            else check(named, option) == check(value, option)
        ):
            raise ValueError(f"the option {option} contradicts the argument {name}")
    return merged
