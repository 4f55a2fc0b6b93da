"""One log for our lines and the libraries': for people on a terminal, and JSON elsewhere."""

import logging
import re
import sys
from typing import Any

import structlog
from structlog.typing import EventDict

from vacate.metrics import LOG_LINES

# We log no credential ourselves, but we quote errors, and a proxy or a plugin may repeat one in them.
_CREDENTIALS = re.compile(
    r"""(://[^\s:/@]*:)\S+(?=@)
      | (\bbearer\s+)[\w.~+/=-]{12,}
      | ((?:password|token|secret)(?:=|\\?["']:\s*\\?["']))[^\s&"']+
      | \beyJ[\w-]+\.[\w-]+\.[\w-]+""",
    re.IGNORECASE | re.VERBOSE,
)


def _hide_credentials(_: object, __: str, line: EventDict) -> EventDict:
    return {
        key: _CREDENTIALS.sub(r"\1\2\3***", value) if isinstance(value, str) else value
        for key, value in line.items()
    }


def _count(_: object, __: str, line: EventDict) -> EventDict:
    LOG_LINES.labels(line["level"]).inc()
    return line


def configure_logs() -> None:
    steps: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        # As plain text, since the console's own tracebacks print local variables.
        structlog.processors.format_exc_info,
        _hide_credentials,
        _count,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(steps, logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        formatter(processors=[structlog.stdlib.add_logger_name, formatter.remove_processors_meta, *steps])
    )
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
