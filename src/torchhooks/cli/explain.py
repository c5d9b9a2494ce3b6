import os
import sys
from argparse import Namespace

from ..diagnose.explain.report import explain, explain_reports, is_junit, read_baseline
from ..errors import UsageError
from ..findings.formats.text import render_report, tally, wants_colour
from ..settings.layers import load_settings


def run(arguments: Namespace) -> int:
    settings = load_settings(arguments.config)
    if os.path.isfile(arguments.log) and not os.path.getsize(arguments.log):
        raise UsageError(f"{arguments.log} is empty")
    try:
        baseline = read_baseline(arguments.baseline) if arguments.baseline else None
        if is_junit(arguments.log):
            report = explain_reports(arguments.log, baseline)
        else:
            with sys.stdin.buffer if arguments.log == "-" else open(arguments.log, "rb") as stream:
                report = explain(stream, settings, baseline)
    except OSError as error:
        raise UsageError(f"cannot read {error.filename or arguments.log}: {error.strerror}") from None
    paragraphs = render_report(report, wants_colour(sys.stdout)) + [tally(report)] * bool(report.unchecked)
    print(report.to_json() if arguments.format == "json" else "\n\n".join(paragraphs))
    return 0 if report.ok else 1
