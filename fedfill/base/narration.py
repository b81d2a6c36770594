"""The lines that tell of work in progress. They go to standard error."""

import logging
import os
import re

from fedfill.base.progress import console

QUIET_LIBRARIES = {
    "DIFFUSERS_VERBOSITY": "critical",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
}
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        text = printable(f"{'warning: ' if warning else ''}{record.getMessage()}")
        console.print(text, style="yellow" if warning else None)


def narrate() -> None:
    """A level or a handler that a program has given our logger stays."""
    for name, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    logger = logging.getLogger("fedfill")
    logger.setLevel(logger.level or logging.INFO)
    if not logger.handlers:
        logger.handlers, logger.propagate = [_Lines()], False


def printable(text: str) -> str:
    """File names and captions must not be able to steer the terminal."""
    return CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text)
