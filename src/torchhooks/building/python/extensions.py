"""Does for setuptools' build_ext what the injection does for CMake.

Each compile command gets the launcher. With torch's BuildExtension, a forked child first lists the commands of all
extensions, the helper chooses the risky ones, and those run before the first extension is built.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

_SESSION = os.environ.get("TORCHHOOKS_SESSION", "")
_LAUNCHER = ["/bin/sh", f"{os.environ.get('TORCHHOOKS_FILES')}/each_command.sh"]
_LAUNCHED = shlex.join(_LAUNCHER) + " "
_KNOWN_OWNERS = ("setuptools", "distutils", "Cython", "torch")
_MOST_SECONDS = 120


def build(command: Any, build_extensions: Callable[[], None]) -> None:
    if not command.extensions or getattr(command, "is_rehearsal", False):
        return build_extensions()
    torch = sys.modules.get("torch.utils.cpp_extension")
    torch = torch if isinstance(command, getattr(torch, "BuildExtension", ())) else None
    uses_ninja = bool(torch and getattr(command, "use_ninja", False))
    answer = _ask(command, torch, uses_ninja, build_extensions)
    with ExitStack() as stack:
        for name in ("spawn", "call"):  # newer releases of setuptools have the second
            if hasattr(command.compiler, name):
                launch = _launching(getattr(command.compiler, name), answer["done"], answer["record"])
                stack.enter_context(_replaced(command.compiler, name, launch))
        if torch and uses_ninja:
            stack.enter_context(_replaced(torch, "_run_ninja_build", _launching_in_ninja(torch._run_ninja_build)))
        try:
            _compile_first(command, torch if uses_ninja else None, answer)
            return build_extensions()
        except Exception:  # pip may remove the directory before anyone else can try a fix there
            subprocess.call(["/bin/sh", f"{_SESSION}/helper", "failure"])
            raise


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _launching(run: Callable[..., Any], done: list[list[str]], record: str) -> Callable[..., Any]:
    """Returns `run` with the launcher. A command in `done` is left out once, since its object is there already."""

    def launch(words: Any, *args: Any, **kwargs: Any) -> Any:
        words = list(map(os.fspath, words))
        if words[:2] == _LAUNCHER or "-o" not in words[:-1] or not shutil.which(words[0]):
            return run(words, *args, **kwargs)
        output = words[words.index("-o") + 1]
        is_done = words in done and os.path.exists(output)
        done[:] = [other for other in done if output not in other]
        result = None if is_done else run([*_LAUNCHER, *words], *args, **kwargs)
        with suppress(OSError), open(record, "a") as file:
            print(json.dumps(words), file=file)
        return result

    return launch


def _launching_in_ninja(run_ninja: Callable[..., Any]) -> Callable[..., Any]:
    def run(build_directory: str, *args: Any, **kwargs: Any) -> Any:
        manifest = Path(build_directory, "build.ninja")
        theirs = manifest.read_bytes()
        manifest.write_bytes(theirs.replace(b"\n  command = $", os.fsencode(f"\n  command = {_LAUNCHED}$")))
        try:
            return run_ninja(build_directory, *args, **kwargs)
        finally:
            manifest.write_bytes(theirs)

    return run


def _ask(command: Any, torch: Any, uses_ninja: bool, build_extensions: Callable[[], None]) -> dict[str, Any]:
    answer = {"first": [], "done": [], "record": ""}
    with suppress(OSError, ValueError):
        folder = tempfile.mkdtemp(prefix="extensions-", dir=_SESSION)
        if torch and _can_list_commands(command):
            _list_commands(command, torch, build_extensions, f"{folder}/commands")
        words = [folder, os.path.abspath(command.build_temp), "ninja" if uses_ninja else "distutils"]
        subprocess.call(["/bin/sh", f"{_SESSION}/helper", "extensions", *words])
        with open(f"{folder}/answer") as file:
            answer.update(json.load(file))
    return answer


def _can_list_commands(command: Any) -> bool:
    """A project's own build_extension may do anything, and so may Cython, so neither is run twice."""
    owners = [cls for cls in type(command).__mro__ if "build_extension" in vars(cls)]
    sources = [str(path) for extension in command.extensions for path in extension.sources]
    is_known = all(owner.__module__.split(".")[0] in _KNOWN_OWNERS for owner in owners)
    return is_known and len(sources) > 1 and not any(path.endswith((".pyx", ".py", ".i")) for path in sources)


def _list_commands(command: Any, torch: Any, build_extensions: Callable[[], None], path: str) -> None:
    started = time.monotonic()
    sys.stdout.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns about forking while torch's idle threads exist
        child = os.fork()
    if child == 0:
        try:
            signal.alarm(_MOST_SECONDS)
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            commands = _rehearse(command, torch, build_extensions)
            with open(path, "w") as file:
                json.dump(commands, file)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    with open(f"{_SESSION}/times", "a") as times:
        print("extensions", started, time.monotonic(), file=times)


def _rehearse(command: Any, torch: Any, build_extensions: Callable[[], None]) -> list[tuple[str, str, bool]]:
    """Returns each compile command with its directory, and with whether the build may go on if it fails."""
    commands: list[tuple[str, str, bool]] = []
    is_optional = False
    build_extension = command.build_extension

    def note_ninja(build_directory: str, *_: Any, **__: Any) -> None:
        listed = os.fsdecode(subprocess.check_output(["ninja", "-t", "commands"], cwd=build_directory))
        commands.extend((line, build_directory, is_optional) for line in listed.splitlines())

    def note_extension(extension: Any) -> None:
        nonlocal is_optional
        is_optional = bool(getattr(extension, "optional", False))
        build_extension(extension)

    compiler = command.compiler
    compiler.spawn = compiler.call = lambda words, **_: commands.append((shlex.join(words), os.getcwd(), is_optional))
    compiler.link = compiler.link_shared_object = compiler.create_static_lib = lambda *_, **__: None
    command.build_extension, command.parallel, torch._run_ninja_build = note_extension, None, note_ninja
    build_extensions()
    return commands


def _compile_first(command: Any, torch_with_ninja: Any, answer: dict[str, Any]) -> None:
    """Runs the chosen commands as the build itself would, so that a failure raises the same exception."""
    if not answer["first"]:
        return
    if torch_with_ninja:
        with open(f"{command.build_temp}/build.ninja", "w", errors="surrogateescape") as manifest:
            manifest.write(answer["manifest"])
        message = "Error compiling objects for extension"
        torch_with_ninja._run_ninja_build(os.path.abspath(command.build_temp), True, error_prefix=message)
        return
    from setuptools import errors

    for words in answer["first"]:
        try:
            (getattr(command.compiler, "call", None) or command.compiler.spawn)(words)
        except (errors.ExecError, subprocess.CalledProcessError) as error:
            raise errors.CompileError(error) from error
        answer["done"].append(words)
