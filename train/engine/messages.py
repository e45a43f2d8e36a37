"""Where progress, guesses and warnings go."""

import logging
import sys


class _BesideProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm.auto import tqdm

        tqdm.write(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def set_up() -> None:
    """Log to standard error, unless the user has added a handler."""
    log = logging.getLogger("lexax")
    if not log.handlers:
        log.addHandler(_BesideProgressBar())
        log.setLevel(log.level or logging.INFO)
        log.propagate = False
