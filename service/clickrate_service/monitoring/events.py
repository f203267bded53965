"""The server's events: one JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime
from typing import Any


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().strip(),
            **getattr(record, "details", {}),
        }
        if record.exc_info and record.exc_info[0]:  # without the exception's text, which may quote a feature value
            entry |= {"exception": record.exc_info[0].__name__, "stack": traceback.format_tb(record.exc_info[2])}
        return json.dumps(entry)


def logging_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("clickrate_service", "uvicorn.error")},
    }


def details(**values: Any) -> dict[str, Any]:
    """For a logging call's `extra`."""
    return {"details": values}
