"""One line for each event on standard error. What a call passes as `extra` becomes fields."""

import json
import logging
import sys
from datetime import UTC, datetime

from fedfit_common.service.settings import ServiceSettings
from fedfit_common.text import printable

_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message", "websocket"}
_LIBRARIES = ("alembic", "httpcore", "httpx", "uvicorn", "websockets")


def _fields(record: logging.LogRecord) -> dict[str, object]:
    given = ((name, value) for name, value in vars(record).items() if value not in (None, ""))
    return {name: value for name, value in given if name not in _NOT_FIELDS}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        return json.dumps(event, default=str)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        return printable(f"{time} {record.levelname.lower():<7} {record.message}{fields}")


def configure(settings: ServiceSettings) -> None:
    text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if text else _Json())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler], force=True)
    for library in _LIBRARIES:  # below this level they log headers and addresses, with tokens
        logging.getLogger(library).setLevel(logging.WARNING)
