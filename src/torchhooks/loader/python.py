"""The process that Python really has: the interpreter, then what `import torch` loads."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..elf.dynamic import ElfFile
from ..errors import UsageError
from .binding import Binder
from .files import read_text
from .process import Process, System
from .search import Loaded

IMPORT_TORCH = "import torch"
SITE_FOLDER = re.compile(r".*/(?:site|dist)-packages(?=/|$)")
_MARK = "\0torchhooks\0"
# /proc/self/exe sees through wrapper scripts and shims.
_QUESTION = (
    "import os,sys;p=[os.path.realpath('/proc/self/exe'),'%d.%d'%sys.version_info[:2]]+sys.path;"
    "sys.stdout.flush();os.write(1,b'\\0torchhooks\\0'+b'\\0'.join(map(os.fsencode,p)))"
)
_WHEEL_LIBRARY = re.compile(r"""["'](\w+)["']\s*[:,]\s*["'](lib[\w-]+\.so[^"']*)["']""")
_GLIBC_LIBRARIES = ("libc.so.6", "libm.so.6")


@dataclass(frozen=True)
class Interpreter:
    executable: str | None = None
    version: str = ""  # "3.11"
    path: tuple[str, ...] = ()
    named: bool = False  # the user named it, so its symbols are the ones that count
    doubtful: tuple[str, ...] = ()  # entries of `path` that may have nothing to do with the audited files


def ask_interpreter(command: str, environment: Mapping[str, str]) -> Interpreter:
    import subprocess

    # A preload could be one of the audited files, which must never run.
    clean = {name: value for name, value in environment.items() if name not in ("LD_PRELOAD", "LD_AUDIT")}
    try:
        result = subprocess.run(
            [command, "-B", "-c", _QUESTION], env=clean, stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except OSError as error:
        raise UsageError(f"cannot run the interpreter {command}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"the interpreter {command} did not answer") from None
    answer = os.fsdecode(result.stdout).partition(_MARK)[2].split("\0")
    if len(answer) < 2:
        said = result.stderr.decode(errors="replace").strip().splitlines() or ["it is not Python 3"]
        raise UsageError(f"cannot ask {command} for its sys.path: {said[-1]}")
    return Interpreter(answer[0], answer[1], tuple(filter(os.path.isabs, answer[2:])), named=True)


def guess_interpreter(system: System, home: str, named: str | None = None) -> Interpreter:
    """The likely interpreter for modules in the folder `home`, found without running anything."""
    files, environment = system.files, system.environment
    layout = re.search(r"/lib(?:64)?/python(\d\.\d+)", home)
    program = f"python{layout[1]}" if layout else "python3"
    own = [f"{home[: lib.start()]}/bin/{program}" for lib in re.finditer(r"/lib(?:64)?(?=/|$)", home)]
    on_path = [f"{files.in_image(folder)}/{program}" for folder in environment.get("PATH", "").split(":") if folder]
    executable = next((path for path in ([named] if named else own[::-1] + on_path) if files.elf(path)), None)
    path = [files.in_image(os.path.abspath(entry)) for entry in environment.get("PYTHONPATH", "").split(":") if entry]
    stated = len(path)
    version = re.search(r"\d\.\d+", os.path.basename(files.real(executable))) if executable else None
    if executable and version:
        prefix = os.path.dirname(os.path.dirname(executable))
        path += [f"{prefix}/lib/python{version[0]}/site-packages", f"{prefix}/lib/python3/dist-packages"]
    doubtful = () if named or executable in own else tuple(path[stated:])
    return Interpreter(executable, version[0] if version else "", tuple(path), bool(named), doubtful)


@dataclass(frozen=True)
class Torch:
    folder: str

    @classmethod
    def find(cls, path: Sequence[str]) -> Torch | None:
        folders = (os.path.join(entry, "torch") for entry in path)
        return next((cls(folder) for folder in folders if os.path.isfile(f"{folder}/__init__.py")), None)

    def _recorded(self, name: str) -> str | None:
        found = re.search(rf"""^{name}\b[^=\n]*=\s*["']([^"']+)""", read_text(f"{self.folder}/version.py"), re.M)
        return found[1] if found else None

    @property
    def global_deps(self) -> str:
        return f"{self.folder}/lib/libtorch_global_deps.so"

    @property
    def version(self) -> str | None:
        return self._recorded("__version__")

    @property
    def cuda(self) -> str | None:
        return self._recorded("cuda")


class PythonProcess:
    def __init__(self, system: System, binder: Binder, interpreter: Interpreter, machine: str) -> None:
        self.system, self.binder, self.interpreter, self.machine = system, binder, interpreter, machine
        self.torch = Torch.find(interpreter.path)
        self.torch_roots: list[Loaded] = []

    def is_like(self, other: PythonProcess) -> bool:
        mine, theirs = ((each.machine, each.interpreter.executable, each.torch) for each in (self, other))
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
        """Follows _load_global_deps() and what comes after it in torch/__init__.py."""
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
        path = torch.global_deps
        source = read_text(f"{torch.folder}/__init__.py")
        wheels = self._nvidia_wheel_libraries(source)
        if wheels and not self._succeeds(process.fork(), path):
            process = self._preload(process, wheels)
        self._import(process, path, globally=True)
        always_preloads = re.search(r"_preload_cuda_deps\((required=False)?\)", source)
        if always_preloads and any(loaded.name.startswith("libcudart") for loaded in process.objects):
            process = self._preload(process, wheels)
        return process

    def _succeeds(self, process: Process, path: str) -> bool:
        root = process.dlopen(path, IMPORT_TORCH)
        return isinstance(root, Loaded) and self.binder.loads_cleanly(root)

    def _preload(self, process: Process, paths: Sequence[str]) -> Process:
        for path in paths:
            attempt = process.fork()
            if not self._succeeds(attempt, path):
                break
            process = attempt
        return process

    def _nvidia_wheel_libraries(self, source: str) -> list[str]:
        """The libraries that torch loads by path from NVIDIA's wheels, in the order that its source lists them."""
        homes = [f"{entry}/nvidia" for entry in self.interpreter.path if self.system.files.names(f"{entry}/nvidia")]
        major = ((self.torch and self.torch.cuda) or "").partition(".")[0]
        found = []
        for package, pattern in dict.fromkeys(_WHEEL_LIBRARY.findall(source)) if homes else ():
            folders = [f"{home}/{name}/lib" for home in homes for name in (package, f"cu{major}")]
            matches = (
                f"{folder}/{name}"
                for folder in folders
                for name in fnmatch.filter(sorted(self.system.files.names(folder) or ()), pattern)
            )
            found += list(matches)[:1]
        return found
