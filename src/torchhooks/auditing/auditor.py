"""Runs every check on a set of paths. The site's policy is applied elsewhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..checks import (
    alignment,
    cpu_only,
    cuda_stub,
    device_code,
    missing,
    run_paths,
    runtimes,
    stack,
    static_tls,
    symbols,
)
from ..checks.catalog import Catalog
from ..checks.context import Context, Subject
from ..cuda.capability import Capability
from ..elf.dynamic import ElfFile
from ..errors import UsageError
from ..findings import ERROR, WARNING, Finding, Site, our_bug
from ..knowledge.families import Families
from ..loader.files import Files, Unusable, is_within
from ..loader.process import System
from ..loader.python import Interpreter, ask_interpreter, guess_interpreter
from ..report import Report
from ..settings import Settings
from .subjects import Subjects
from .walk import Inventory

_PROCESS_CHECKS = (missing, symbols, static_tls, stack, runtimes, cuda_stub)


@dataclass(frozen=True)
class Request:
    paths: Sequence[str]
    environment: Mapping[str, str]
    settings: Settings
    python: str | None = None
    search: Sequence[str] = ()
    gpus: Sequence[Capability] = ()
    build_folders: Sequence[str] = ()
    cuda_sources: Sequence[str] = ()  # given for a CUDA build, to catch one that skipped them
    root: str | None = None
    tool: str = "shell"
    may_be_absent: Sequence[str] = ()  # globs for libraries that the recipe expects the system to bring
    only: Callable[[str], bool] | None = None  # judge just these files; the others may still provide
    progress: Callable[[str, int, int], None] | None = None


def run_audit(request: Request) -> Report:
    try:
        return Auditor(request).run()
    except UsageError:
        raise
    except Exception as error:
        return Report([our_bug(error, "the audit")])


class Auditor:
    def __init__(self, request: Request) -> None:
        if request.root and not os.path.isdir(request.root):
            raise UsageError(f"the system image {request.root} is not a folder")
        self.request = request
        self.files = Files(request.root)
        self.system = System(self.files, request.environment)
        self.inventory = Inventory()
        self.tops = [self._locate(path) for path in request.paths]
        self.named = [path for path in self.tops if not os.path.isdir(self.files.openable(path))]
        self._audited: dict[ElfFile, str] = {}
        self._paths: dict[str, ElfFile] = {}
        self.context = Context(
            self.files,
            request.environment,
            Families(request.settings.families),
            Catalog(self.files, [os.path.abspath(folder) for folder in request.search], self._paths),
            request.tool,
            self._audited,
            [self.files.real(path) for path in self.tops],
            request.may_be_absent,
        )
        self.subjects = Subjects(self.context, self.system, self._interpreter(), self.named)

    def _locate(self, path: str) -> str:
        if not path:
            raise UsageError("an empty path names nothing to audit")
        path = os.path.abspath(path) if ".." not in path.split("/") else os.path.realpath(path)
        for candidate in (self.files.in_image(path), path):
            try:
                os.stat(self.files.openable(candidate))
                return candidate
            except OSError as error:
                reason = "it does not exist" if isinstance(error, FileNotFoundError) else (error.strerror or "").lower()
        raise UsageError(f"cannot read {path}: {reason}")

    def _interpreter(self) -> Interpreter | None:
        python = self.request.python
        if python is None:
            return None
        if self.files.root is None:
            return ask_interpreter(python, self.request.environment)
        return guess_interpreter(self.system, "", self._locate(python))

    def run(self) -> Report:
        self.read_all()
        only = self.request.only
        chosen = {path: file for path, file in self._paths.items() if only is None or only(path)}
        self._check_files(chosen)
        self.check_processes(self.subjects.all(self._loadable(chosen)), len(chosen))
        return Report(self.context.causes.findings(), checked=len(chosen))

    def read_all(self) -> None:
        for top in self.tops:
            if top not in self.named:
                self.inventory.add_tree(self.files.real(top) if self.files.root else top)
        for folder, reason in self.inventory.unreadable.items():
            self.context.causes.add(folder, missing.unreadable(folder, reason))
        paths = list(dict.fromkeys([*self.named, *self.inventory.files, *self.inventory.links]))
        links, seen_damaged = set(self.inventory.links), set()
        for done, path in enumerate(paths):
            self._progress("reading", done, len(paths))
            with self._guarded(path):
                file = self.files.read(path)
                if isinstance(file, ElfFile) and not (path in links and file in self._audited):
                    self._paths[path] = file
                    self._audited.setdefault(file, path)
                elif isinstance(file, Unusable) and self._is_worth_a_word(path, file):
                    real = self.files.real(path)
                    if real not in seen_damaged:
                        seen_damaged.add(real)
                        self.context.causes.add(real, missing.unreadable(path, file.reason))

    def _is_worth_a_word(self, path: str, file: Unusable) -> bool:
        if self.request.only and not self.request.only(path):
            return False
        return file.kind in ("damaged", "denied") or path in self.named

    def _loadable(self, paths: dict[str, ElfFile]) -> dict[str, ElfFile]:
        loadable = {}
        for path, file in paths.items():
            if file.is_program and file.interpreter is None:
                continue  # statically linked
            if self.system.has_loader(file.machine, file.interpreter if file.is_program else None):
                loadable[path] = file
            elif file.interpreter and self.system.has_loader(file.machine):
                # Packages ship helpers for other systems, such as musl's, beside their own.
                severity = ERROR if path in self.named or os.path.dirname(path).endswith("/bin") else WARNING
                summary = f"the loader {file.interpreter} is not found, so its programs cannot start"
                advice = "link them for this system, or install that loader"
                self.context.causes.add(
                    file.interpreter, Finding("missing-library", severity, summary, advice, (Site(path),))
                )
            else:
                summary = f"this system has no {file.machine} loader, so what these files need was not checked"
                advice = f"pass --root with a system image for {file.machine}"
                self.context.causes.add(
                    file.machine, Finding("unreadable-file", WARNING, summary, advice, (Site(path),))
                )
        return loadable

    def _check_files(self, paths: dict[str, ElfFile]) -> None:
        request, context = self.request, self.context
        build_folders = [os.path.realpath(folder) for folder in request.build_folders]
        context.kept_folders = [
            kept
            for kept in context.kept_folders
            if not any(is_within(build, kept) and build != kept for build in build_folders)
        ]
        has_device_code = False
        for done, (path, file) in enumerate(paths.items()):
            self._progress("checking files", done, len(paths))
            with self._guarded(path):
                search = self.system.search_for(file.machine)
                run_paths.check(context, search, path, file, build_folders)
                cuda_stub.check_run_path(context, search, path, file)
                alignment.check(context, path, file, request.settings.page_size)
                if request.gpus or request.cuda_sources:
                    has_device_code |= device_code.check(context, path, request.gpus)
        for finding in cpu_only.check(request.cuda_sources, list(paths), has_device_code, self.inventory.cuda_sources):
            context.causes.add(finding.summary, finding)

    def check_processes(self, subjects: Iterable[Subject], total: int = 0) -> None:
        for subject in subjects:
            self._progress("loading", min(len(self.subjects.judged), total), total)
            for check in _PROCESS_CHECKS:
                with self._guarded(subject.root.path):
                    check.check(self.context, subject)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self.request.progress:
            self.request.progress(stage, done, total)

    @contextmanager
    def _guarded(self, path: str) -> Iterator[None]:
        """A bug that one file sets off must not hide the faults of the others."""
        try:
            yield
        except Exception as error:
            self.context.causes.add(type(error).__name__, our_bug(error, "the audit", path))
