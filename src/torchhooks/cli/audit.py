import gc
import sys
from argparse import Namespace

from ..api import audit
from ..findings.formats.saving import save_and_print
from ..findings.formats.text import render_audit, wants_colour
from ..host.progress import ProgressLine


def run(arguments: Namespace) -> int:
    gc.disable()  # the audit keeps nearly all that it allocates, and collects after each tree
    with ProgressLine("files", sys.stderr.isatty() and not arguments.verbose) as progress:
        report = audit(
            arguments.paths,
            python=arguments.python,
            search=arguments.search,
            cuda_cc=arguments.cuda_cc,
            amdgpu=arguments.amdgpu,
            driver=arguments.driver,
            build_dir=arguments.build_dir,
            root=arguments.root,
            config=arguments.config,
            confirm=arguments.confirm,
            progress=progress,
        )
    gc.freeze()
    gc.enable()
    text = report.to_json() if arguments.format == "json" else render_audit(report, wants_colour(sys.stdout))
    save_and_print(report, arguments.report, text)
    return 0 if report.ok or arguments.exit_zero else 1
