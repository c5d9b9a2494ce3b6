"""The code that `torchhooks site` and `spack torchhooks site` share: it audits modules and prints the report."""

import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from .. import __version__
from ..errors import UsageError
from ..findings.formats.saving import save_and_print
from ..findings.formats.site import render_site
from ..findings.formats.text import wants_colour
from ..findings.report import Report
from ..host.progress import ProgressLine
from ..settings.layers import Settings
from .baseline import compared, fails, read_baseline, with_emptied
from .cache import Cache, default_folder
from .inspection import Inspection, tasks_for, without_an_audit
from .module import Module, Options, Progress
from .removal import without
from .report import Summary
from .workers import inspected, remembered

_RECORDED_OPTIONS = "confirm cuda_cc amdgpu driver root python search without baseline slurm verify partition"

Lister = Callable[[Options, int, Progress], Sequence[Module]]  # the int is the number of jobs


def audit_site(arguments: Namespace, settings: Settings, list_modules: Lister, tool: str) -> int:
    options = _options(arguments, settings)
    is_first_night = arguments.baseline == arguments.report and not os.path.exists(arguments.baseline or "")
    baseline = read_baseline(arguments.baseline) if arguments.baseline and not is_first_night else None
    store = Cache(arguments.cache or default_folder(os.environ))
    jobs = arguments.jobs or min(len(os.sched_getaffinity(0)), 8)
    # One directory holds all temporary files, so that those of a killed worker are removed too.
    scratch, before = tempfile.TemporaryDirectory(prefix="torchhooks-"), tempfile.tempdir
    try:
        with scratch as tempfile.tempdir, ProgressLine("modules", is_shown=sys.stderr.isatty()) as progress:
            modules = list_modules(options, min(jobs, 8) if arguments.slurm else jobs, progress)
            if arguments.without:
                modules, options = without(modules, arguments.without, options)
            inspections = _inspections(modules, options, store, arguments, jobs, progress)
    finally:
        tempfile.tempdir = before
    report = Summary(modules, with_emptied(inspections, baseline) if baseline else inspections, options).report(tool)
    report = replace(report, extra={**report.extra, "made": _circumstances(arguments)})
    if baseline is not None:
        report = compared(report, baseline)
    save_and_print(report, arguments.report, _rendered(report, arguments.format))
    return int(fails(report) and not arguments.exit_zero)


def _circumstances(arguments: Namespace) -> dict[str, object]:
    given = {f"--{name.replace('_', '-')}": getattr(arguments, name) for name in _RECORDED_OPTIONS.split()}
    lists = {name: value if isinstance(value, list) else [value] for name, value in given.items() if value}
    return {
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "host": os.uname().nodename,
        "version": __version__,
        "options": [name if value is True else f"{name} {value}" for name, values in lists.items() for value in values],
        "modules": vars(arguments).get("globs") or vars(arguments).get("specs") or ["*"],
    }


def _refuse_bad_usage(arguments: Namespace) -> None:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError("--jobs must be at least 1")
    trial = "--verify" if arguments.verify else "--confirm" if arguments.confirm else ""
    if trial and arguments.root:
        raise UsageError(f"the trial runs on this system, so {trial} cannot be used with --root")
    if trial and arguments.without:
        raise UsageError(f"the trial imports what is really there, so {trial} cannot be used with --without")
    if arguments.partition and not arguments.slurm:
        raise UsageError("--partition needs --slurm")
    if vars(arguments).get("node_setup") and not arguments.slurm:
        raise UsageError("--node-setup needs --slurm")
    for folder in filter(None, [arguments.root, *arguments.search]):
        if not os.path.isdir(folder):
            raise UsageError(f"{folder} is not a directory")
    if arguments.python and not os.path.isfile(arguments.python):
        raise UsageError(f"the interpreter {arguments.python} is not a file; give its path")


def _options(arguments: Namespace, settings: Settings) -> Options:
    _refuse_bad_usage(arguments)
    return Options(
        settings.with_gpus(arguments.cuda_cc, arguments.amdgpu).with_driver(arguments.driver),
        bool(arguments.verify or arguments.confirm),
        arguments.root and os.path.realpath(arguments.root),
        arguments.python and os.path.abspath(arguments.python),
        list(map(os.path.abspath, arguments.search)),
        [os.path.abspath(arguments.build_dir)] if arguments.build_dir else [],
        verify=arguments.verify,
        partitions=list(dict.fromkeys(name for names in arguments.partition for name in names.split(",") if name)),
    )


def _inspections(
    modules: Sequence[Module], options: Options, store: Cache, arguments: Namespace, jobs: int, progress: Progress
) -> dict[str, Inspection]:
    if arguments.slurm:
        from .slurm import inspected_by_slurm

        done = inspected_by_slurm(modules, options, store, arguments.jobs)
    else:
        tasks = tasks_for(modules)
        done = {task.module.name: inspection for task, inspection in remembered(tasks, options, store)}
        waiting = [task for task in tasks if task.module.name not in done]
        for task, inspection in inspected(waiting, options, store, jobs):
            done[task.module.name] = inspection
            progress("auditing", len(done), len(tasks))
    return {module.name: done.get(module.name) or without_an_audit(module) for module in modules}


def _rendered(report: Report, form: str) -> str:
    if form == "html":
        from ..findings.formats.page import render_page

        return render_page(report)
    if form == "junit":
        from ..findings.formats.junit import render_junit

        return render_junit(report)
    return report.to_json() if form == "json" else render_site(report, wants_colour(sys.stdout))
