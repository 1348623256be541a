"""A service's log: one line an event, as text for people or as JSON for collectors."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum

from dohwatch.runtime.text import printable

# Whatever else a record holds was passed as `extra`. uvicorn passes a copy of its message, with colours.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def start_logging(service: str, log_format: LogFormat, level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(log_formatter(service, log_format))
    logging.basicConfig(
        handlers=[handler], level=logging.WARNING, force=True
    )  # importing opacus sets its own
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logging.critical("the %s failed", service, exc_info=error)
    logging.getLogger("dohwatch").setLevel(level)


def log_formatter(service: str, log_format: LogFormat) -> logging.Formatter:
    return _Json(service) if log_format is LogFormat.JSON else _Text("dohwatch: %(message)s")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        """A peer's words must not start a line of their own, nor command the terminal."""
        return printable(super().formatMessage(record))


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _BUILT_IN},
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event, default=str)
