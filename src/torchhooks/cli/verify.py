import os
import sys
from argparse import Namespace

from ..diagnose.verify.multi_rank import launch_in
from ..diagnose.verify.ranks import verify_on_ranks
from ..diagnose.verify.shell import Choice, verify
from ..findings.formats.exercises import render_verification
from ..findings.formats.saving import save_and_print
from ..findings.formats.text import wants_colour
from ..settings.layers import load_settings


def run(arguments: Namespace) -> int:
    settings = load_settings(arguments.config).with_gpus(arguments.cuda_cc, arguments.amdgpu)
    choice, launch = Choice(arguments.packages, arguments.skip, arguments.python), launch_in(os.environ)
    report = (
        verify_on_ranks(launch, choice, os.environ, settings) if launch else verify(choice, os.environ, settings).report
    )
    if report is None:
        return 0
    text = report.to_json() if arguments.format == "json" else render_verification(report, wants_colour(sys.stdout))
    save_and_print(report, arguments.report, text)
    return 0 if report.ok else 1
