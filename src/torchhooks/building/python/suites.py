"""Takes the suites that have already passed out of the selection of PyTorch's run_test.py.

Its --exclude goes by prefix, so excluding test_nn would drop test_nnapi too. This edits the parsed --include instead.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

_SESSION = os.environ.get("TORCHHOOKS_SESSION", "")
_OF_THE_SELECTION = ("include", "exclude", "verbose", "continue_through_error", "pipe_logs")


def leave_out_passed(options: Any) -> None:
    selected, torch = getattr(options, "include", None), find_spec("torch")
    if not (selected and torch and torch.origin) or getattr(options, "first", None) or getattr(options, "last", None):
        return
    exchange, folder = f"{_SESSION}/suites-{os.getpid()}", os.path.dirname(os.path.abspath(sys.argv[0]))
    others = ascii(sorted(item for item in vars(options).items() if item[0] not in _OF_THE_SELECTION))
    words = [exchange, os.path.dirname(torch.origin), folder, others, *selected]
    subprocess.call(["/bin/sh", f"{_SESSION}/helper", "suites", *words])
    with suppress(OSError, ValueError), open(exchange) as file:
        answer = json.load(file)
        options.include = [suite for suite in selected if suite not in answer["passed"]]
        if getattr(options, "continue_through_error", False):
            atexit.register(_mark_as_whole, answer["whole"], os.getpid())


def _mark_as_whole(path: str, process: int) -> None:
    """Python sets last_value if an exception, such as that of Ctrl-C, has ended the program."""
    if os.getpid() == process and not hasattr(sys, "last_value"):
        with suppress(OSError):
            open(path, "w").close()
