"""Configures logging to standard error."""

import logging
import sys
from contextlib import suppress
from typing import TextIO, cast

import structlog


class _BestEffortStderr:
    """Drops what it cannot write. Otherwise a log on a full disk would abort the code that handles that disk."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


def configure_logs(level: str = "warning", log_format: str = "text") -> None:
    # The other traceback formatters print local variables, which can contain secrets and args.
    text_renderer = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=structlog.dev.plain_traceback)
    common_processors: list[structlog.typing.Processor] = [structlog.contextvars.merge_contextvars]
    common_processors += [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    renderers: list[structlog.typing.Processor] = [text_renderer]
    if log_format == "json":
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[*common_processors, *renderers],
        logger_factory=structlog.PrintLoggerFactory(cast(TextIO, _BestEffortStderr())),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    # Libraries log at WARNING regardless of `level`, because their lower levels include URLs.
    library_handler, formatter = logging.StreamHandler(), structlog.stdlib.ProcessorFormatter
    library_handler.setFormatter(
        formatter(processors=[formatter.remove_processors_meta, *renderers], foreign_pre_chain=common_processors)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[library_handler])
