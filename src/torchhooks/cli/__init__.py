"""The `torchhooks` command. Each subcommand is a module with a `run(arguments)` that returns the exit status."""

from __future__ import annotations

import importlib
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from ..errors import UsageError
from ..findings.wording.phrases import plain
from ..host.processes import run_interruptibly
from .parser import build_parser

_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller has closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    return run_interruptibly(lambda: _run(build_parser().parse_args(argv)))


def _run(arguments: Namespace) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if arguments.verbose:
        from .verbose import show_decisions

        show_decisions()
    try:
        command = importlib.import_module(f".{arguments.command.replace('-', '_')}", __name__)
        status: int = command.run(arguments)
        sys.stdout.flush()
        return status
    except UsageError as error:
        return _complain(str(error))
    except OSError as error:
        _drop_pending_output()
        return _PIPE_CLOSED if isinstance(error, BrokenPipeError) else _complain(str(error))
    except Exception as error:
        from ..findings.fault import our_bug
        from ..findings.formats.text import render_finding
        from ..findings.judging import judge
        from ..findings.waivers import Policy

        bug = our_bug(error, f"torchhooks {arguments.command}")
        (finding,) = judge([bug], Policy(can_waive=False), "shell").findings
        print(render_finding(finding), file=sys.stderr)
        return 1


def _drop_pending_output() -> None:
    """Redirects stdout to /dev/null, or Python would meet the same error again as it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(message: str) -> int:
    print(f"torchhooks: {plain(message)}", file=sys.stderr)
    return 2
