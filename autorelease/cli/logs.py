"""Standard error: log events, and a line of progress when a person is watching."""

import sys
from collections.abc import MutableMapping
from functools import partial
from typing import Any

import structlog

ERASE_LINE = "\r\x1b[K"
LONG = 2000  # jobs; fewer are done before anyone could read a line
LEVELS = {"info": 20, "error": 40}


def configure_logs(style: str, quiet: bool) -> None:
    erase = ERASE_LINE if sys.stderr.isatty() else ""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer() if style == "json" else partial(console_line, erase),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(LEVELS["error" if quiet else "info"]),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def console_line(erase: str, _logger: object, _method: str, event: MutableMapping[str, Any]) -> str:
    head = f"{erase}{event.pop('timestamp')[:19]}Z {event.pop('level'):7} {event.pop('event')}"
    return head + "".join([f" {key}={value!r}" for key, value in event.items() if value is not None])


def progress(doing: str, done: int, total: int) -> None:
    """The next console event, or the last call, wipes the line."""
    watched = total >= LONG and sys.stderr.isatty() and not logs_are_json()
    if watched and structlog.get_logger().is_enabled_for(LEVELS["info"]):
        sys.stderr.write(ERASE_LINE + (f"{doing}: {done:,} of {total:,} jobs" if done < total else ""))
        sys.stderr.flush()


def logs_are_json() -> bool:
    return isinstance(structlog.get_config()["processors"][-1], structlog.processors.JSONRenderer)
