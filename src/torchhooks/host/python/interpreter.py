"""Finds the Python that will import the files, and its search path."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from ...binary.loader.process import System
from ...errors import UsageError
from ..children import Child
from ..redaction import redacted

log = logging.getLogger(__name__)

SITE_FOLDER = re.compile(r".*/(?:site|dist)-packages(?=/|$)")
_MARK = "\0torchhooks\0"
# Any Python 3 runs this, started with -S. `site` works out the path, but it is shown only empty directories, so it
# finds no .pth or .start file to run: those may be the audited tree's. Should a later `site` find one all the same,
# the audit hook refuses to open it. /proc/self/exe sees through wrapper scripts and shims.
_QUESTION = r"""
import sys
sys.path[:] = filter(None, sys.path)
import os, site
def refuse(event, arguments):
    if event == "open" and is_guarded and str(arguments[0]).endswith((".pth", ".start")):
        raise PermissionError(arguments[0])
def add(folder):
    folder = os.path.abspath(folder)
    if folder in sys.path or not os.path.isdir(folder):
        return
    sys.path.append(folder)
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():
        path = os.path.join(folder, name)
        if name.endswith(".pth") and name[0] != "." and os.path.isfile(path) and os.access(path, os.R_OK):
            for line in os.fsdecode(open(path, "rb").read().replace(b"\xef\xbb\xbf", b"")).splitlines():
                if "addsitedir(" in line:
                    add(line.partition("addsitedir(")[2].partition(")")[0].strip("'\""))
                elif line.strip() and os.path.exists(os.path.join(folder, line.rstrip())):
                    sys.path.append(os.path.abspath(os.path.join(folder, line.rstrip())))
standard, listdir, os.listdir, is_guarded = sys.path[:], os.listdir, lambda *_: [], True
getattr(sys, "addaudithook", id)(refuse)
site.execsitecustomize = site.execusercustomize = site.enablerlcompleter = lambda: None
site.main()
found, sys.path[:], os.listdir, is_guarded = sys.path[:], standard, listdir, False
version = "%d.%d" % sys.version_info[:2] + "t" * ("t" in sys.abiflags)
for prefix in filter(None, os.environ.get("EBPYTHONPREFIXES", "").split(":")):  # as EasyBuild's sitecustomize does
    add(prefix + "/lib/python" + version + "/site-packages")
for folder in found:
    add(folder)
answer = [os.path.realpath("/proc/self/exe"), version] + sys.path
os.write(1, b"\0torchhooks\0" + b"\0".join(map(os.fsencode, answer)))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str | None = None
    version: str = ""  # "3.11"
    path: tuple[str, ...] = ()
    named: bool = False  # the user named this Python, so its symbols can be checked
    doubtful: tuple[str, ...] = ()  # entries of `path` that may have nothing to do with the audited files
    command: str | None = None  # the command that starts it in its virtual environment


def find_python(environment: Mapping[str, str], preferred: str | None = None) -> str | None:
    import shutil  # imported late, as it brings in three compression libraries

    names = [preferred] if preferred else ["python", "python3"]
    found = filter(None, (shutil.which(name, path=environment.get("PATH")) for name in names))
    return next(map(os.path.abspath, found), None)


def resolve_python(command: str, environment: Mapping[str, str]) -> str:
    """Returns an absolute path, which still holds in a child process with another working directory."""
    return os.path.abspath(command) if "/" in command else find_python(environment, command) or command


def ask_interpreter(command: str, environment: Mapping[str, str]) -> Interpreter:
    return start_asking(command, environment)()


def start_asking(command: str, environment: Mapping[str, str], seconds: float = 120) -> Callable[[], Interpreter]:
    """Starts the interpreter while the caller does other work. Returns a function that waits for its answer."""
    # These could lead to audited files, which must never run.
    clean = {name: value for name, value in environment.items() if name not in ("LD_PRELOAD", "LD_AUDIT", "PYTHONPATH")}
    command = resolve_python(command, environment)
    try:
        child = Child([command, "-B", "-S", "-c", _QUESTION], clean)
    except OSError as error:
        return partial(_refuse, f"cannot run the interpreter {command}: {error.strerror}")
    return partial(_read_answer, child, command, environment, seconds)


def _refuse(message: str) -> NoReturn:
    raise UsageError(message)


def _read_answer(child: Child, command: str, environment: Mapping[str, str], seconds: float) -> Interpreter:
    status, output, complaints = child.finish(seconds)
    if status is None:
        raise UsageError(f"the interpreter {command} did not answer within {seconds} seconds")
    answer = os.fsdecode(output).partition(_MARK)[2].split("\0")
    if len(answer) < 2:
        said = redacted(complaints.decode(errors="replace"), environment).strip()
        reason = said.splitlines()[-1] if said else "it was killed, or it is not Python 3"
        raise UsageError(f"cannot ask {command} for its sys.path: {reason}")
    stated = [os.path.abspath(entry) for entry in environment.get("PYTHONPATH", "").split(":") if entry]
    path = tuple(dict.fromkeys([*stated, *filter(os.path.isabs, answer[2:])]))
    log.debug("%s is Python %s, and imports from %s", command, answer[1], path)
    return Interpreter(answer[0], answer[1], path, named=True, command=command)


def guess_interpreter(system: System, home: str, named: str | None = None) -> Interpreter:
    """Returns the likely interpreter for the modules in the directory `home`, without running anything."""
    files, environment = system.files, system.environment
    layout = re.search(r"/lib(?:64)?/python(\d\.\d+t?)", home)
    program = f"python{layout[1]}" if layout else "python3"
    own = [f"{home[: lib.start()]}/bin/{program}" for lib in re.finditer(r"/lib(?:64)?(?=/|$)", home)]
    on_path = [f"{files.in_image(folder)}/{program}" for folder in environment.get("PATH", "").split(":") if folder]
    executable = next((path for path in ([named] if named else own[::-1] + on_path) if files.elf(path)), None)
    path = [files.in_image(os.path.abspath(entry)) for entry in environment.get("PYTHONPATH", "").split(":") if entry]
    stated = len(path)
    version = re.search(r"\d\.\d+t?", os.path.basename(files.real(executable))) if executable else None
    if executable and version:
        prefixes = filter(None, environment.get("EBPYTHONPREFIXES", "").split(":"))
        path += [f"{files.in_image(prefix)}/lib/python{version[0]}/site-packages" for prefix in prefixes]
        stated = len(path)
        prefix = os.path.dirname(os.path.dirname(executable))
        path += [f"{prefix}/lib/python{version[0]}/site-packages", f"{prefix}/lib/python3/dist-packages"]
    doubtful = () if named or executable in own else tuple(path[stated:])
    log.debug("no interpreter was named; the likeliest for %s is %s", home, executable)
    return Interpreter(executable, version[0] if version else "", tuple(path), bool(named), doubtful, executable)
