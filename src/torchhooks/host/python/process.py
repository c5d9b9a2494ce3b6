"""Models the process that Python really has: the interpreter, and then what `import torch` loads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from ...binary.elf.dynamic import ElfFile
from ...binary.loader.binding import Binder
from ...binary.loader.process import Process, System
from ...binary.loader.search import Absent, Loaded, closure
from ..files import name_matches
from .interpreter import Interpreter
from .torch import Torch
from .torch_wheels import Preloads, WheelLibrary, read_preloads

IMPORT_TORCH = "import torch"
_GLIBC_LIBRARIES = ("libc.so.6", "libm.so.6")


class PythonProcess:
    def __init__(self, system: System, binder: Binder, interpreter: Interpreter, machine: str) -> None:
        self.system, self.binder, self.interpreter, self.machine = system, binder, interpreter, machine
        self.torch = Torch.find(interpreter.path, system.files)
        self.torch_roots: list[Loaded] = []

    def is_like(self, other: PythonProcess) -> bool:
        mine, theirs = ((python.machine, python.interpreter.executable, python.torch) for python in (self, other))
        return mine == theirs

    def vouches_for(self, version: str) -> bool:
        """Whether this is known to be the Python of a module tagged `version`, or of an untagged one."""
        return self.interpreter.named and bool(self.started.program.path) and version in ("", self.interpreter.version)

    def is_loaded_by_torch(self, file: ElfFile) -> bool:
        return self.torch is not None and self.system.files.elf(self.torch.global_deps) is file

    @cached_property
    def started(self) -> Process:
        path = self.interpreter.executable
        file = self.system.files.elf(path) if path else None
        if path and file and file.machine == self.machine:
            return self.system.start(path, file)
        return self.system.start_host(self.machine, _GLIBC_LIBRARIES)

    @cached_property
    def after_torch(self) -> Process:
        """The process after `import torch`. This follows torch/__init__.py from _load_global_deps() on."""
        process = self.started.fork()
        if self.torch is None:
            return process
        everything_global = bool(self.system.environment.get("TORCH_USE_RTLD_GLOBAL"))
        if not everything_global:
            process = self._load_global_deps(process, self.torch)
        names = sorted(self.system.files.names(self.torch.folder) or ())
        modules = [name for name in names if name.startswith("_C.") and name.endswith(".so")]
        own_tag = self.interpreter.version.replace(".", "")
        for name in sorted(modules, key=lambda name: own_tag not in name)[:1]:
            self._import(process, f"{self.torch.folder}/{name}", everything_global)
        return process

    def _import(self, process: Process, path: str, globally: bool = False) -> None:
        root = process.dlopen(path, IMPORT_TORCH, globally)
        if isinstance(root, Loaded):
            self.torch_roots.append(root)

    def _load_global_deps(self, process: Process, torch: Torch) -> Process:
        preloads = read_preloads(torch.folder) if self._wheel_folders else Preloads()
        attempt = process.fork()
        root = attempt.dlopen(torch.global_deps, IMPORT_TORCH)
        succeeds = not preloads.after_failure or self._loads(root)
        falls_back = not succeeds and isinstance(root, Loaded) and _is_about(preloads.after_failure, root, self.binder)
        # An absent wheel ends the import there, so the first failure stands.
        if falls_back and all(self._find(library) or not library.is_required for library in preloads.after_failure):
            process = self._preload(process, preloads.after_failure)
        self._import(process, torch.global_deps, globally=True)
        if succeeds and any(preloads.success_needs in loaded.path for loaded in process.objects):
            process = self._preload(process, preloads.after_success)
        return process

    def _loads(self, root: Loaded | Absent) -> bool:
        return isinstance(root, Loaded) and self.binder.loads_cleanly(root)

    def _preload(self, process: Process, libraries: Sequence[WheelLibrary]) -> Process:
        for library in libraries:
            path, attempt = self._find(library), process.fork()
            if path and self._loads(attempt.dlopen(path, IMPORT_TORCH)):
                process = attempt
            elif path or library.is_required:
                break
        return process

    @cached_property
    def _wheel_folders(self) -> list[str]:
        return [f"{entry}/nvidia" for entry in self.interpreter.path if self.system.files.names(f"{entry}/nvidia")]

    def _find(self, library: WheelLibrary) -> str | None:
        major = ((self.torch and self.torch.cuda) or "").partition(".")[0]
        folders = [f"{home}/{name}/lib" for home in self._wheel_folders for name in (library.package, f"cu{major}")]
        matches = (
            f"{folder}/{name}"
            for folder in folders
            for name in sorted(self.system.files.names(folder) or ())
            if name_matches(name, library.pattern)
        )
        return next(matches, None)


def _is_about(libraries: Sequence[WheelLibrary], root: Loaded, binder: Binder) -> bool:
    """Whether the loader's error would name one of these libraries, which is what makes torch try the wheels."""
    names = [name for loaded in closure(root) for name, need in loaded.needs.items() if isinstance(need, Absent)]
    names = names or [name for loaded in closure(root) if not binder.loads_cleanly(loaded) for name in loaded.needs]
    return any(library.pattern.partition(".")[0] in name for library in libraries for name in names)
