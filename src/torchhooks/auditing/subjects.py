"""Decides which process each audited file is judged in."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from ..checks.context import Context, Role, Subject
from ..checks.missing import absent_needs
from ..checks.symbols import PYTHON_SYMBOL, unexplained
from ..elf.dynamic import ElfFile
from ..loader.packages import Package, Packages
from ..loader.process import Process, System
from ..loader.python import SITE_FOLDER, Interpreter, PythonProcess, guess_interpreter
from ..loader.search import Loaded

_PYTHON_TAG = re.compile(r"\.cpython-(\d)(\d+)")
_TORCH_LIBRARY = re.compile(r"lib(c10|torch)(_(cpu|cuda|hip|xpu|python))?\.so")
_MOST_PRELOADS = 64


def is_module(path: str, file: ElfFile) -> bool:
    name = os.path.basename(path)
    stem = os.fsencode(name.partition(".")[0])
    if any(file.symbols.defines(prefix + stem) for prefix in (b"PyInit_", b"PyModExport_")):
        return True
    return bool(_PYTHON_TAG.search(name) or name.endswith(".abi3.so")) and not name.startswith("lib")


def links_torch(file: ElfFile) -> bool:
    return any(map(_TORCH_LIBRARY.match, file.needed))


def torch_subjects(python: PythonProcess) -> list[Subject]:
    """What `import torch` itself opens."""
    process = python.after_torch
    return [Subject(process, root, Role.REQUIRED, not python.vouches_for("")) for root in python.torch_roots]


class Subjects:
    def __init__(
        self, context: Context, system: System, interpreter: Interpreter | None, named: Collection[str]
    ) -> None:
        self.context, self.system, self.interpreter, self.named = context, system, interpreter, named
        self.packages = Packages(context.files)
        self.judged: set[ElfFile] = set()
        self._hosted: dict[str, list[tuple[str, str]]] = {}  # soname -> (its path, the file that loads it)
        self._pythons: dict[tuple[str, str], PythonProcess] = {}
        self._needs_torch: dict[PythonProcess, None] = {}

    def all(self, paths: dict[str, ElfFile]) -> Iterator[Subject]:
        """Programs and modules first. A library that one of them loads has been judged as it is used."""
        libraries, waiting = {}, []
        for path, file in paths.items():
            if not file.is_program and not is_module(path, file):
                libraries[path] = file
            elif subject := self.open(path, file):
                if any(map(absent_needs, subject.objects)):
                    waiting.append((path, file))  # a sibling module may load what it lacks
                else:
                    yield self._settled(subject)
        for path, file in waiting:
            if subject := self.open(path, file):
                yield self._settled(subject)
        while libraries := {path: file for path, file in libraries.items() if file not in self.judged}:
            wanted = {name for file in libraries.values() for name in file.needed if name != file.soname}
            tops = [
                path for path, file in libraries.items() if wanted.isdisjoint((file.soname, os.path.basename(path)))
            ]
            for path in tops or list(libraries)[:1]:
                file = libraries.pop(path)
                if subject := self.open(path, file):
                    yield self._settled(subject)
        for python in self._needs_torch:  # what links torch cannot work unless `import torch` does
            yield from (subject for subject in torch_subjects(python) if subject.root.file not in self.judged)

    def _settled(self, subject: Subject) -> Subject:
        for loaded in subject.objects:
            # A fault that is excused in an optional plugin is not excused in an op library that it loads.
            if subject.must_load or not (links_torch(loaded.file) or loaded.path in self.named):
                self.judged.add(loaded.file)
            if subject.must_load and loaded.file.soname and loaded.file in self.context.audited:
                self._hosted.setdefault(loaded.file.soname, []).append((loaded.path, subject.root.path))
        return subject

    def python_for(self, path: str, machine: str) -> PythonProcess:
        site = SITE_FOLDER.match(path)
        package = None if site else self.packages.holding(path)
        home = site[0] if site else os.path.dirname(package.folder if package else path)
        return self.python_at(home, machine)

    def python_at(self, home: str, machine: str) -> PythonProcess:
        """The Python that imports from the folder `home`."""
        if (home, machine) not in self._pythons:
            known = self.interpreter or guess_interpreter(self.system, home)
            # The audited folder may not be on the interpreter's path yet; its own torch then comes first.
            search_path = known.path if home in known.path else (home, *known.path)
            interpreter = replace(known, path=search_path)
            python = PythonProcess(self.system, self.context.binder, interpreter, machine)
            same = (each for each in self._pythons.values() if each.is_like(python))
            self._pythons[home, machine] = next(same, python)
        return self._pythons[home, machine]

    def open(self, path: str, file: ElfFile) -> Subject | None:
        if file.is_program:
            process = self.system.start(self.context.files.real(path), file)
            return Subject(process, process.program, Role.PROGRAM)
        required = is_module(path, file) or links_torch(file)
        if required or path in self.named:
            role = Role.REQUIRED
        else:
            role = Role.LIBRARY if os.path.basename(path).startswith("lib") else Role.PLUGIN
        if not (
            required
            or SITE_FOLDER.match(path)
            or (self.interpreter and path in self.named)
            or any(reference.name.startswith(PYTHON_SYMBOL) for reference in file.references)
        ):
            return self._with_preloads(self.system.start_host(file.machine), path, role, None)
        python = self.python_for(path, file.machine)
        if python.is_loaded_by_torch(file):
            role = Role.REQUIRED
        if python.torch and _may_be_apart_from_torch(file, python):
            alone = self._with_preloads(python.started, path, role, python)
            if alone and not any(map(absent_needs, alone.objects)):
                return alone
        if links_torch(file):
            self._needs_torch[python] = None
        return self._with_preloads(python.after_torch, path, role, python)

    def _with_preloads(self, base: Process, path: str, role: Role, python: PythonProcess | None) -> Subject | None:
        tried = {path}
        while True:
            process = base.fork()
            root = process.dlopen(path)
            if not isinstance(root, Loaded):
                return None
            subject = Subject(process, root, role, not (python and python.vouches_for(_tag_version(path))))
            preloads = (each for each in self._preloads(subject, python) if each[0] not in tried)
            preload = next(preloads, None) if len(tried) < _MOST_PRELOADS else None
            if preload is None:
                return subject
            tried.add(preload[0])
            base = self._preloaded(base, *preload, python, tried)

    def _preloaded(
        self, base: Process, path: str, globally: bool, python: PythonProcess | None, tried: set[str]
    ) -> Process:
        """`base` with `path` loaded, after whatever its package loads for it in turn."""
        while True:
            process = base.fork()
            root = process.dlopen(path, "its package", globally)
            if not isinstance(root, Loaded):
                return base
            preloads = self._preloads(Subject(process, root, Role.REQUIRED, True), python)
            preload = next((each for each in preloads if each[0] not in tried), None)
            if preload is None or len(tried) >= _MOST_PRELOADS:
                return process
            tried.add(preload[0])
            base = self._preloaded(base, *preload, python, tried)

    def _preloads(self, subject: Subject, python: PythonProcess | None) -> Iterator[tuple[str, bool]]:
        """Files that will already be loaded and would mend this subject, each with whether it is global."""
        absent = [need.name for loaded in subject.objects for need in absent_needs(loaded) if not need.path]
        if not subject.must_load:  # a plugin's host has loaded its own libraries
            yield from ((user, False) for name in absent for _, user in self._hosted.get(name, ())[:1])
        undefined = [] if absent else [r for each in subject.objects for r in unexplained(self.context, subject, each)]
        package = self.packages.holding(subject.root.path) if absent or undefined else None
        if package is None:
            return
        if undefined and package.loads_globally:
            for path in package.libraries:
                file = self.context.files.elf(path)
                if file and file.symbols.satisfied(undefined) and package.preloads(path):
                    yield path, True
        for name in absent:
            yield from ((path, package.loads_globally) for path in self._loaded_by(package, package, name))
            for other in self.packages.imported_by(package, python.interpreter.path if python else ()):
                yield from ((path, False) for path in self._loaded_by(other, package, name))

    def _loaded_by(self, owner: Package, user: Package, name: str) -> Iterator[str]:
        """The files of `owner` whose loading brings in the library `name`."""
        files = [(path, self.context.files.elf(path)) for path in owner.libraries]
        for path, file in files:
            if file and file.soname == name and (owner.preloads(path) or user.preloads(path)):
                yield path
        hosts = [host for _, host in self._hosted.get(name, ()) if host in owner.libraries]
        yield from hosts[:1]
        if owner is not user:
            yield from [path for path, file in files if file and name in file.needed and is_module(path, file)][:1]


def _may_be_apart_from_torch(file: ElfFile, python: PythonProcess) -> bool:
    """The torch at hand was only guessed, or the file is part of another copy of torch."""
    if python.torch and os.path.dirname(python.torch.folder) in python.interpreter.doubtful:
        return True
    namesake = python.after_torch.named(file.soname or "") if _TORCH_LIBRARY.match(file.soname or "") else None
    return namesake is not None and namesake.file is not file


def _tag_version(path: str) -> str:
    tag = _PYTHON_TAG.search(os.path.basename(path))
    return f"{tag[1]}.{tag[2]}" if tag else ""
