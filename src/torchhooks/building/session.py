"""The temporary directory through which a running build gets the CMake injection and reports its faults."""

from __future__ import annotations

import glob
import itertools
import os
import pickle
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..findings.fault import Fault, not_checked
from ..findings.judging import would_stop
from ..findings.severity import Grade
from ..gpu.sources import Survey
from ..host import limits
from ..host.files import read_stream, read_text
from ..settings.layers import Settings
from .cmake.injection import PLAIN_PATH, wrapper_in, write_injection
from .cuda.nvcc.verdict import expectation
from .cuda.plan import ARCH_LIST
from .description import Build
from .early_checks import run_checks
from .early_checks.downloads import may_download
from .gpu_plan import GpuPlan
from .helper import STOP, check_configured, check_refused, check_unbuilt
from .history import History
from .resuming.kept import Kept
from .running_build import RunningBuild
from .stages import Stage

_MOST_FOLDERS = 5000
_MARK = "TORCHHOOKS_INJECTED"
_HELPER = """\
# Runs torchhooks with its own Python and libraries, whatever the build has loaded.
session={folder}
read -r started _ < /proc/uptime
trap 'read -r now _ < /proc/uptime; echo "$1 $started $now" 2>&- >> "$session/times" || :' EXIT
TORCHHOOKS_LIBRARY_PATH=$LD_LIBRARY_PATH TORCHHOOKS_PRELOAD=$LD_PRELOAD LD_LIBRARY_PATH={library_path} LD_PRELOAD= \\
    {python} -I -S -c {program} "$session" "$@"
case $? in 0) ;; {stop}) exit 1 ;; 130) exit 130 ;; *) echo "$1" 2>&- >> "$session/crashed" || : ;; esac
"""


class NoRoom(Exception):
    """The session's directory cannot be written."""


class HelperCrashed(NamedTuple):
    task: str


class NotInjected(NamedTuple):
    pass


class SemicolonInPrefix(NamedTuple):
    pass


def _library_path_at_start() -> str:
    variables = read_stream("/proc/self/environ").split("\0")
    return next((entry.partition("=")[2] for entry in variables if entry.startswith("LD_LIBRARY_PATH=")), "")


def _cache_of(folder: str) -> str:
    return read_text(f"{folder}/CMakeCache.txt", 1 << 24)


def _needed_the_injection(folder: str) -> bool:
    """Whether CMake generated a build here that compiles something, and did so without the injection."""
    cache = _cache_of(folder)
    compiles = glob.glob(f"{glob.escape(folder)}/CMakeFiles/*/CMake*Compiler.cmake")
    is_generated = any(os.path.exists(f"{folder}/{name}") for name in ("build.ninja", "Makefile"))
    return bool(cache and compiles) and is_generated and _MARK not in cache


class Session:
    def __init__(self, build: Build, settings: Settings, plan: GpuPlan, history: History, kept: Kept | None) -> None:
        self.build, self.settings, self.history, self.kept = build, settings, history, kept
        self.folder = ""
        try:
            parent = tempfile.gettempdir()
            self.folder = tempfile.mkdtemp(prefix="torchhooks-", dir=parent if PLAIN_PATH.fullmatch(parent) else "/tmp")
            self.variables = write_injection(self.folder, build, settings, plan.cmake_cache)
            self.describe(build, plan)
            self._watch_python(plan)
            self._watch_memory()
            self._write_script("queue", "torchhooks.building.compiling.memory")
            self._write_script("helper", "torchhooks.building.helper")
        except OSError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise NoRoom(f"cannot write to the temporary directory (see TMPDIR): {error.strerror}") from error
        self._started = os.stat(f"{self.folder}/helper").st_mtime

    def wrapper(self, tool: str) -> str:
        return wrapper_in(self.folder, "ninja.in" if tool == "ninja" else tool)

    def describe(self, build: Build, plan: GpuPlan) -> None:
        """Writes the description of the build that the helper process reads."""
        own_list = {ARCH_LIST: value} if (value := build.variable(ARCH_LIST)) else {}
        if plan.pending:
            open(f"{self.folder}/pending", "w").close()  # for sitecustomize.py
        expected = expectation(build, self.settings, plan)
        self.running = RunningBuild(
            self.folder, build, self.settings, expected, build.environment, self.history, self.kept
        )
        brief = replace(build, environment=own_list, survey=Survey(build.device_sources))
        with open(f"{self.folder}/build.pickle", "wb") as file:
            pickle.dump(self.running._replace(build=brief, environment={}), file)

    def _watch_python(self, plan: GpuPlan) -> None:
        """Puts our sitecustomize in front, if the build may run something that it watches."""
        build = self.build
        has_kernels = (plan.runs_nvcc and self.running.expected.gpus) or plan.pending or may_download(build)
        compiles = self.settings.changes_builds and build.survey.mentions(r"ext_modules")
        if not (has_kernels or compiles or (build.is_torch and self.kept)):
            return
        for name, is_so in (("kernels", has_kernels), ("resumable", self.kept)):
            if is_so:
                Path(self.folder, name).touch()
        folder, rest = f"{self.folder}/python", build.environment.get("PYTHONPATH")
        os.mkdir(folder)
        for name, place in (("sitecustomize", folder), ("extensions", self.folder), ("suites", self.folder)):
            shutil.copy(os.path.join(os.path.dirname(os.path.abspath(__file__)), f"python/{name}.py"), place)
        self.variables["PYTHONPATH"] = f"{folder}:{rest}" if rest else folder

    def _watch_memory(self) -> None:
        os.mkdir(f"{self.folder}/failed")
        if self.settings.changes_builds and self.settings.check("resources"):
            Path(self.folder, "may-retry").touch()
            if self.history.most_jobs and limits.memory() <= self.history.memory_then:
                Path(self.folder, "most-jobs").write_text(f"{self.history.most_jobs}\n")

    def _write_script(self, name: str, module: str) -> None:
        home = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        path = [home, *filter(os.path.isabs, sys.path)]
        program = (
            # Until main() can catch KeyboardInterrupt, let Ctrl-C end the process at once.
            "import gc, signal, sys; handler = signal.signal(signal.SIGINT, signal.SIG_DFL); "
            "gc.disable(); "  # the process is short-lived, and collecting takes a fifth of its time
            f"sys.path += {path!a}; from {module} import main; "
            "signal.signal(signal.SIGINT, handler); status = main(*sys.argv[1:]); gc.freeze(); sys.exit(status)"
        )
        words = {
            "library_path": _library_path_at_start(),
            "python": sys.executable,
            "program": program,
            "folder": self.folder,
        }
        with open(f"{self.folder}/{name}", "w", errors="surrogateescape") as script:
            script.write(_HELPER.format(stop=STOP, **{key: shlex.quote(word) for key, word in words.items()}))

    def times(self) -> Iterator[tuple[Stage, float]]:
        """Yields the seconds of each piece of our work inside the build, which noted its stage, start and end."""
        for line in read_stream(f"{self.folder}/times").splitlines():
            with suppress(ValueError):  # a full disk has cut the line short
                stage, start, end = line.split()
                yield Stage(stage), max(0, float(end) - float(start))

    def cmake_steps(self, with_idle_projects: bool) -> dict[str, list[list[str]]]:
        """Returns the steps that cures.cmake recorded in each project's last configure run, by source directory."""
        projects: dict[str, list[list[str]]] = {}
        for line in read_stream(f"{self.folder}/steps").split("\n")[:-1]:
            folder, kind, *words = line.split("\t")
            projects[folder] = [] if kind == "start" else [*projects[folder], [kind, *words]]
        return {folder: steps for folder, steps in projects.items() if steps or with_idle_projects}

    def finish(self, succeeded: bool) -> tuple[list[Fault], list[str]]:
        """Returns the early checks' faults and the injection's changes, and removes the session's directory."""
        try:
            faults = []
            for check in (check_configured, check_unbuilt) if succeeded else (check_refused,):
                faults += check(self.running)
            for path in sorted(glob.glob(f"{self.folder}/found-*"), key=os.path.getmtime):
                with open(path, "rb") as file:
                    faults += pickle.load(file)
            faults += run_checks(Stage.AFTER_BUILD, self.settings, self.running)
            for task in self.running.lines("crashed"):
                faults.append(Fault("internal-error", HelperCrashed(task), grade=Grade.SEEN))
            try:
                Path(self.folder, "room").write_text("x")
            except OSError as error:  # the checks may have been unable to leave their faults here
                faults.append(not_checked("stage", "all of the build", said=f"{self.folder}: {error.strerror}"))
            if would_stop(faults, self.settings.policy):
                self._configure_again_next_time()
            return [*faults, *self._skipped_injection()], self.running.lines("changes")
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _configure_again_next_time(self) -> None:
        """Touches CMakeCache.txt, or a resumed setup.py may skip CMake, and with it the checks and any new cure."""
        for folder in {*self._injected(), *self._built()}:
            if _MARK in _cache_of(folder):
                with suppress(OSError):
                    os.utime(f"{folder}/CMakeCache.txt")

    def _skipped_injection(self) -> Iterator[Fault]:
        injected = self._injected()
        missed = [
            folder
            for folder in dict.fromkeys([*self._built(), *self._freshly_configured()])
            if os.path.realpath(folder) not in injected and _needed_the_injection(folder)
        ]
        # Configure runs that overlap take each other's records, so one with no record proves nothing beside others.
        for place in missed or ([] if injected else self.running.lines("skipped")):
            yield Fault("injection-skipped", NotInjected(), file=place, grade=Grade.SEEN)
        for prefix in self.build.prefixes:
            if injected and ";" in prefix:
                yield Fault("injection-skipped", SemicolonInPrefix(), file=prefix)

    def _injected(self) -> set[str]:
        records = glob.glob(f"{self.folder}/checked-*") + glob.glob(f"{self.folder}/configured/*")
        return {os.path.realpath(read_text(path).partition("\n")[0].partition("\t")[2]) for path in records}

    def _built(self) -> list[str]:
        return [*self.running.lines("built"), *self.build.build_folders]

    def _freshly_configured(self) -> Iterator[str]:
        for top in self.build.build_folders:
            for folder, children, names in itertools.islice(os.walk(top), _MOST_FOLDERS):
                children[:] = [child for child in children if child not in (".git", "site-packages")]
                if "CMakeCache.txt" in names:
                    children.clear()
                    stamps = glob.glob(f"{glob.escape(folder)}/CMakeFiles/cmake.check_cache")
                    if any(os.path.getmtime(stamp) >= self._started for stamp in stamps):
                        yield folder
