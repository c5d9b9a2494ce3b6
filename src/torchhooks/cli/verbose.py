"""--verbose: the package's own log, on standard error."""

import logging

from ..findings.wording.phrases import plain


class _AsText(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"torchhooks: {plain(record.getMessage())}"


def show_decisions() -> None:
    handler, log = logging.StreamHandler(), logging.getLogger("torchhooks")
    handler.setFormatter(_AsText())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
