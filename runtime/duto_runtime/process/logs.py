"""Sets up a copy's log: one JSON object per line on stdout, with its secrets redacted."""

import logging
import threading
from typing import Any

import structlog
from structlog.typing import EventDict

from duto_runtime.secrets.redaction import Redactor


def configure_logs(redact: Redactor, **fields: Any) -> None:
    """Sends structlog's records, libraries' warnings and threads' crashes through one formatter that adds `fields`."""

    def redact_record(_logger: object, _method: str, record: EventDict) -> EventDict:
        scalar = int | float | bool | None
        return {
            name: value if isinstance(value, scalar) else redact(str(value)) for name, value in record.items()
        } | fields

    steps: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(key="time"),
        structlog.processors.format_exc_info,
        redact_record,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    threading.excepthook = lambda failed: logging.error("a thread failed", exc_info=failed.exc_value)
