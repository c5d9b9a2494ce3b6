"""Decides in which process each audited file is checked."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping

from ..binary.elf.dynamic import ElfFile
from ..binary.loader.binding import absent_versions
from ..binary.loader.process import STARTUP, Process
from ..binary.loader.search import Loaded
from ..findings.fault import Fault, isolating_bugs
from ..host.files import is_within
from ..host.python.interpreter import SITE_FOLDER
from ..host.python.modules import is_module
from ..host.python.process import PythonProcess
from ..host.python.source import Certainty
from ..knowledge import table
from .checks.program_loader import has_loader, is_static
from .installation.families import link_name
from .installation.installation import Installation
from .installation.subject import PYTHON_SYMBOL, TORCH_LIBRARY, Kind, Load, Subject, absent_needs, links_torch
from .preloads import Preloads

log = logging.getLogger(__name__)


def torch_subjects(python: PythonProcess) -> list[Subject]:
    """Returns the libraries that `import torch` itself opens."""
    process, python_is_unknown = python.after_torch, not python.vouches_for("")
    return [Subject.loaded_as(Kind.EXTENSION, Load(process, root, python_is_unknown)) for root in python.torch_roots]


class Subjects:
    def __init__(self, installation: Installation) -> None:
        self.installation, self.interpreter = installation, installation.interpreter
        self.system, self.named, self.packages = installation.system, installation.named, installation.packages
        self.judged: set[ElfFile] = set()
        self.preloads = Preloads(installation)
        self._needs_torch: dict[PythonProcess, None] = {}

    def all(self, files: Mapping[str, ElfFile], bugs: list[Fault]) -> Iterator[Subject]:
        """Yields a subject for each file. A library that another file loads is checked only in that process."""
        left = dict(files)
        for subject in self._loaded(files, bugs):
            left.pop(subject.path, None)
            yield subject
        yield from (Subject(path, file) for path, file in left.items())

    def _loaded(self, files: Mapping[str, ElfFile], bugs: list[Fault]) -> Iterator[Subject]:
        def opened(paths: Iterable[str]) -> Iterator[Subject]:
            for path in paths:
                subject = None
                with isolating_bugs(path, bugs):
                    subject = self.open(path, files[path])
                if subject:
                    yield subject

        entries, libraries = self._entries_and_libraries(files, bugs)
        waiting = []
        for subject in opened(entries):
            if any(map(absent_needs, subject.objects)):
                waiting.append(subject.path)  # a sibling module may load what it lacks
            else:
                yield self._mark_judged(subject)
        yield from map(self._mark_judged, opened(waiting))
        while libraries := {path: file for path, file in libraries.items() if file not in self.judged}:
            tops = _linked_by_none(libraries)
            libraries = {path: file for path, file in libraries.items() if path not in tops}
            yield from map(self._mark_judged, opened(tops))
        for python in self._needs_torch:  # what links torch cannot work unless `import torch` does
            yield from (subject for subject in torch_subjects(python) if subject.file not in self.judged)

    def _entries_and_libraries(
        self, files: Mapping[str, ElfFile], bugs: list[Fault]
    ) -> tuple[list[str], dict[str, ElfFile]]:
        """Returns the programs and modules, and then the libraries. What this system cannot load is in neither."""
        entries, libraries = [], {}
        for path, file in files.items():
            with isolating_bugs(path, bugs):
                if is_static(file) or not has_loader(self.system, file):
                    continue
                if file.is_program or is_module(path, file):
                    entries.append(path)
                elif path in self.named or not self._is_left_to_its_opener(path):
                    libraries[path] = file
        return entries, libraries

    def _is_left_to_its_opener(self, path: str) -> bool:
        """Whether this is a sublibrary, as cuDNN has. It is checked through its opener, which may never load it."""
        installation, folder = self.installation, os.path.dirname(path)
        if not installation.openers.is_a_part(path):
            return False
        beside = ((other, file) for other, file in installation.present.items() if os.path.dirname(other) == folder)
        fronts = ((other, file) for other, file in beside if not installation.openers.is_a_part(other))
        return any(row.same_release for front, file in fronts for row in installation.openers.rows_for(front, file))

    def _mark_judged(self, subject: Subject) -> Subject:
        log.debug("%s is judged as: %s", subject.path, subject.kind.value)
        if subject.file.is_program and SITE_FOLDER.match(subject.path):
            return subject  # it may be a stray test, which must not speak for its package's libraries
        for loaded in subject.objects:
            # A fault that is excused in an optional plugin is not excused in an op library that it loads.
            if subject.must_load or not (links_torch(loaded.file) or loaded.path in self.named):
                self.judged.add(loaded.file)
        self.preloads.note_loaded(subject)
        return subject

    def open(self, path: str, file: ElfFile) -> Subject | None:
        if file.is_program:
            process = self.system.start(self.installation.files.real(path), file)
            return Subject(path, file, Kind.PROGRAM, Load(process, process.program))
        required = is_module(path, file) or links_torch(file)
        if required or path in self.named:
            kind = Kind.EXTENSION
        else:
            kind = Kind.LIBRARY if os.path.basename(path).startswith("lib") else Kind.PLUGIN
        if not (
            required
            or SITE_FOLDER.match(path)
            or (self.interpreter and path in self.named)
            or any(reference.name.startswith(PYTHON_SYMBOL) for reference in file.references)
        ):
            return self.preloads.open(self.system.start_host(file.machine), path, kind, None)
        python = self.installation.python_at(self.packages.import_folder(path), file.machine)
        if python.is_loaded_by_torch(file):
            kind = Kind.EXTENSION
        return self._in_python(path, file, kind, python)

    def _in_python(self, path: str, file: ElfFile, kind: Kind, python: PythonProcess) -> Subject | None:
        """Loads the file in Python, and after `import torch` only if that import will really have happened."""
        torch = python.torch
        if torch is None:
            return self.preloads.open(python.started, path, kind, python)
        if links_torch(file) or is_within(path, torch.folder):
            if _may_be_apart_from_torch(file, python):
                alone = self.preloads.open(python.started, path, kind, python)
                if alone and not any(map(absent_needs, alone.objects)):
                    return alone
        elif not self._follows_torch(path, kind, python, torch.folder):
            return self.preloads.open(python.started, path, kind, python)
        if links_torch(file):
            self._needs_torch[python] = None
        log.debug("%s is loaded after `import torch`", path)
        return self.preloads.open(python.after_torch, path, kind, python)

    def _follows_torch(self, path: str, kind: Kind, python: PythonProcess, torch_folder: str) -> bool:
        """Whether a file that does not link torch loads after it. Python source is read only if the answer matters."""
        objects, lacking = self._try_load(python.started, path, kind)
        is_doubtful = os.path.dirname(torch_folder) in python.interpreter.doubtful
        package, name = self.packages.holding(path), self.packages.import_name(path)
        if not (package and name):  # there is no source to read, so assume that users import torch if it is needed
            return bool(lacking) or (path in self.named and not is_doubtful)
        is_displaced = not is_doubtful and any(_is_displaced(loaded, python) for loaded in objects)
        if (lacking or is_displaced) and self._try_load(python.after_torch, path, kind)[1] != lacking:
            if lacking and package.imports_top_level("torch"):  # perhaps only in the module that imports the file
                return True
            certainty = self.installation.usage.imports_torch(path, python.interpreter.path, torch_folder)
            # A possible import of torch may excuse a fault, but only a certain one may cause a fault.
            return certainty is not None if lacking else certainty is Certainty.CERTAIN
        if any(loaded.stage != STARTUP and _may_clash_with_torch(loaded) for loaded in objects):
            start = f"{self.packages.import_folder(path)}/{name.replace('.', '/')}/__init__.py"
            found = self.packages.sources.holding([start], "torch")
            return any(statement.module.partition(".")[0] == "torch" for facts in found for statement in facts.imports)
        return False

    def _try_load(self, base: Process, path: str, kind: Kind) -> tuple[list[Loaded], set[object]]:
        """Returns the libraries that the file loads on top of `base`, and what they still lack."""
        process, root = self.preloads.opened_in(base, path)
        if not isinstance(root, Loaded):
            return [], set()
        subject, lacking = Subject.loaded_as(kind, Load(process, root, True)), set[object]()
        for loaded in subject.objects:
            lacking.update(absent_needs(loaded), subject.unresolved(self.installation.binder, loaded))
            lacking.update(absent.version for absent in absent_versions(loaded) if loaded.stage != STARTUP)
        return subject.objects, lacking


def _linked_by_none(libraries: Mapping[str, ElfFile]) -> dict[str, None]:
    """Returns the libraries that none of the others links, or the first if they all link each other."""
    wanted = {name for file in libraries.values() for name in file.needed if name != file.soname}
    tops = [path for path, file in libraries.items() if wanted.isdisjoint((file.soname, os.path.basename(path)))]
    return dict.fromkeys(tops or list(libraries)[:1])


def _is_displaced(loaded: Loaded, python: PythonProcess) -> bool:
    """Whether `import torch` would load another copy of this library first."""
    other = python.after_torch.named(loaded.name)
    return other is not None and other.file is not loaded.file


def _may_clash_with_torch(loaded: Loaded) -> bool:
    runtimes = table("libraries")["runtimes"].values()
    return loaded.file.tls.initial_exec or any(link_name(loaded.path) in names for names in runtimes)


def _may_be_apart_from_torch(file: ElfFile, python: PythonProcess) -> bool:
    """Whether the torch at hand was only guessed, or the file belongs to another copy of torch."""
    if python.torch and os.path.dirname(python.torch.folder) in python.interpreter.doubtful:
        return True
    namesake = python.after_torch.named(file.soname or "") if TORCH_LIBRARY.match(file.soname or "") else None
    return namesake is not None and namesake.file is not file
