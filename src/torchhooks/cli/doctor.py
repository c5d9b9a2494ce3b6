import os
import sys
from argparse import Namespace

from ..diagnose.doctor.examination import examine
from ..findings.formats.diagnosis import render_diagnosis
from ..findings.formats.text import wants_colour
from ..settings.layers import load_settings


def run(arguments: Namespace) -> int:
    report = examine(arguments.imports, arguments.python, os.environ, load_settings(arguments.config))
    print(report.to_json() if arguments.format == "json" else render_diagnosis(report, wants_colour(sys.stdout)))
    return 0 if report.ok else 1
