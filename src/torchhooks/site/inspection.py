"""Audits one module, under the environment that loading it gives."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..auditing.auditor import find_faults, unread_files
from ..auditing.checks.device_code import coverage_of
from ..auditing.installation.families import link_name
from ..auditing.installation.installation import Installation
from ..auditing.request import Request
from ..binary.elf.dynamic import ElfFile
from ..binary.loader.files import Files, ParseCache
from ..binary.loader.search import Loaded
from ..diagnose.verify.installed import verify_installation
from ..errors import UsageError
from ..findings.fault import Fault, not_checked, our_bug
from ..gpu.interface import Coverage, Gpu
from ..host.files import failed_reads, is_for_lack_of_space
from ..host.python.packages import Packages
from .imports import PythonSide, scripts_of
from .module import Module, Options

_VERDICTS = ("none", "unchecked", "partly", "ptx", "runs")  # worst first


class NoInstallation(NamedTuple):
    folder: str


class NoInterpreter(NamedTuple):
    interpreter: str


class Task(NamedTuple):
    module: Module
    dependency_roots: tuple[str, ...]


class Inspection(NamedTuple):
    faults: Sequence[Fault] = ()
    checked: int = 0
    needs: Mapping[str, Sequence[str]] = {}  # the files that each faulty file links directly
    libraries: Sequence[str] = ()  # the names of the libraries that the module offers
    opens_plugins: Sequence[str] = ()  # the module's files that call dlopen
    uses: frozenset[str] = frozenset()  # the real paths of other modules' files that it loads; only with GPUs named
    gpus: Mapping[str, str] = {}  # one of _VERDICTS for each GPU, if the module has device code
    built_for: Sequence[str] = ()
    run_paths: Mapping[str, Sequence[str]] = {}  # the absolute RPATH or RUNPATH entries of each faulty file
    exercises: int = 0  # how many passed

    @property
    def is_complete(self) -> bool:
        return not any(fault.is_unchecked for fault in self.faults)


def tasks_for(modules: Sequence[Module]) -> list[Task]:
    roots = {module.name: module.roots for module in modules}
    with_files = [module for module in modules if module.roots]
    tasks = [Task(module, tuple(root for name in module.dependencies for root in roots[name])) for module in with_files]
    # Modules with the same dependencies stay together, so that a worker still has those libraries cached.
    return sorted(tasks, key=lambda task: task.dependency_roots)


def not_audited(reason: str, said: str = "") -> Inspection:
    return Inspection([not_checked("site", reason, said=said)])


def without_an_audit(module: Module) -> Inspection:
    """Returns the inspection of a module that has no files to audit, or whose files are not known."""
    return not_audited(module.unchecked_because) if module.unchecked_because else Inspection()


def inspect(task: Task, options: Options, parse_cache: ParseCache) -> Inspection:
    try:
        with failed_reads() as unread:
            inspection = _inspect(task, options, parse_cache)
        return inspection._replace(faults=[*inspection.faults, *unread_files(unread)])
    except UsageError as error:
        return not_audited(str(error))
    except Exception as error:
        if is_for_lack_of_space(error):
            return Inspection([not_checked("no_space", "modules", said=str(error))])
        return Inspection([our_bug(error, "the audit")])


def _inspect(task: Task, options: Options, parse_cache: ParseCache) -> Inspection:
    module = task.module
    files = Files(options.root, parse_cache, (*module.roots, *task.dependency_roots), options.removed)
    roots = [root for root in module.roots if files.names(root) != frozenset() or os.path.isdir(root)]
    if not roots or (not module.is_external and _is_emptied(module, roots, files)):
        folder, facts = module.roots[0], {"state": "holds no file" if roots else "does not exist"}
        fault = Fault("missing-installation", NoInstallation(folder), file=folder, facts=facts)
        # No installer leaves only an empty lib, so that may be a placeholder. A baseline can tell.
        return Inspection(
            [fault.as_a_risk() if roots and all(files.names(root) == frozenset(["lib"]) for root in roots) else fault]
        )
    libraries = {name for folder in module.library_folders for name in files.names(folder) or () if ".so" in name}
    inspection = Inspection() if module.is_external else _audit(task, roots, files, options)
    return inspection._replace(libraries=sorted(libraries))


def _is_emptied(module: Module, roots: list[str], files: Files) -> bool:
    """Whether the module puts directories on a search path, and has no file but its installer's records."""
    if not module.own_entries("PATH", "LD_LIBRARY_PATH", "PYTHONPATH"):
        return False  # a bundle or a toolchain installs nothing
    folders = list(roots)
    for folder in folders:
        names = files.names(folder)
        if names is None:
            return False  # the audit will say that it cannot be read
        for path in (f"{folder}/{name}" for name in names - {"easybuild", ".spack"}):
            if not os.path.isdir(path) or (os.path.islink(path) and not module.owns(os.path.realpath(path))):
                return False
            if not os.path.islink(path):
                folders.append(path)
    return True


def _audit(task: Task, roots: list[str], files: Files, options: Options) -> Inspection:
    module, side = task.module, PythonSide(task.module, task.dependency_roots, files, options.python)
    foreign = dict.fromkeys(side.foreign_modules())
    request = Request(
        [*roots, *_packages_around(side.packages, list(foreign)), *foreign],
        module.environment,
        options.settings,
        python=side.python,
        search=[*task.dependency_roots, *options.search],
        gpus=options.settings.gpus,
        build_folders=options.build_folders,
        files=files,
        asks_python=options.confirm,
        python_is_optional=True,
        confirm=options.confirm,
        must_import=side.main_packages,
        package=module.name,
        may_be_absent=module.may_be_absent,
        only=lambda path: path in foreign or module.owns(path),
    )
    faults, installation, checked_files = find_faults(request)
    faults += _script_faults(module, files)
    rows: list[dict[str, object]] = []
    if options.verify and not any(fault.is_failure and fault.prevents_loading for fault in faults):
        more, rows = verify_installation(replace(request, paths=roots))
        faults += more
    loaded = list(
        dict.fromkeys(file for checked in checked_files if checked.subject for file in checked.subject.objects)
    )
    own = {path: file for path, file in installation.audited.items() if path not in foreign}
    inspection = Inspection(faults, len(own), exercises=sum(row["status"] == "ok" for row in rows))
    inspection = _with_device_code(inspection, installation, list(own), request.gpus)
    if request.gpus:
        uses = {files.real(file.path) for file in loaded if file.path.startswith(task.dependency_roots)}
        inspection = inspection._replace(uses=frozenset(uses))
    return _with_clues_for_blame(inspection, installation, loaded, own) if faults else inspection


def _with_clues_for_blame(
    inspection: Inspection, installation: Installation, loaded: list[Loaded], own: dict[str, ElfFile]
) -> Inspection:
    faulty, needs = {fault.file for fault in inspection.faults}, {}
    for file in loaded:
        for path in faulty & {file.path, installation.path_of.get(file.file, "")}:
            needs[path] = [need.path for need in file.needs.values() if isinstance(need, Loaded)]
    return inspection._replace(
        needs=needs,
        opens_plugins=[path for path, elf in own.items() if any(used.name == b"dlopen" for used in elf.references)],
        run_paths={path: _run_path(elf) for path in faulty if (elf := installation.files.elf(path))},
    )


def across_partitions(inspections: Mapping[str, Inspection]) -> Inspection:
    """Joins one module's inspections. Each fault then carries the partition that it was found in."""
    joined = max(inspections.values(), key=lambda one: (one.checked, len(one.faults)))
    return joined._replace(
        faults=[
            replace(fault, facts={**fault.facts, "partition": name})
            for name, one in inspections.items()
            for fault in one.faults
        ],
        needs={path: needs for one in inspections.values() for path, needs in one.needs.items()},
        run_paths={path: entries for one in inspections.values() for path, entries in one.run_paths.items()},
        exercises=sum(one.exercises for one in inspections.values()),
    )


def _run_path(file: ElfFile) -> list[str]:
    return [entry for entry in (file.runpath or file.rpath or "").split(":") if entry.startswith("/")]


def _packages_around(packages: Packages, modules: Sequence[str]) -> list[str]:
    """Returns the package directories of these extension modules, whose other files may load what they need."""
    return list(dict.fromkeys(package.folder for package in map(packages.holding, modules) if package))


def _script_faults(module: Module, files: Files) -> Iterator[Fault]:
    """Yields faults for missing interpreters. Many packages carry stray scripts, so only the main one is an error."""
    for script, first_line in scripts_of(module, files):
        interpreter = next(iter(first_line.split()), "")
        if interpreter.startswith("/") and files.read(files.in_image(interpreter)) is None:
            is_main = module.is_named(link_name(script)) or len(files.names(os.path.dirname(script)) or ()) == 1
            fault = Fault("missing-dependency", NoInterpreter(interpreter), file=script, library=interpreter)
            yield fault.knowing(is_named=is_main)


def _with_device_code(
    inspection: Inspection, installation: Installation, paths: Sequence[str], gpus: Sequence[Gpu]
) -> Inspection:
    found = (coverage_of(installation, path) for path in paths)
    coverages = [coverage for coverage in found if not isinstance(coverage, str) and coverage.terms]
    images = {image for coverage in coverages for image in coverage.images}
    return inspection._replace(
        gpus={str(gpu): verdict for gpu in gpus if (verdict := _verdict(gpu, coverages, inspection.faults))},
        built_for=sorted(images, key=lambda image: (len(image), image)),
    )


def _verdict(gpu: Gpu, coverages: Sequence[Coverage], faults: Sequence[Fault]) -> str:
    """Returns one of _VERDICTS, or an empty string if the module has no code for that GPU's vendor."""
    errors = [fault for fault in faults if fault.code == "missing-device-code" and fault.is_failure]
    name = str(gpu.plain)

    def of(coverage: Coverage) -> str:
        if coverage.unchecked:
            return "unchecked"
        if name in map(str, coverage.partly_covered):
            return "partly"
        return "ptx" if name in map(str, coverage.ptx_needed) else "runs"

    if any(name in fault.facts["unserved"] for fault in errors):
        return "none"
    verdicts = [of(coverage) for coverage in coverages if any(type(one) is type(gpu) for one in coverage.gpus)]
    return min(verdicts, key=_VERDICTS.index, default="")
