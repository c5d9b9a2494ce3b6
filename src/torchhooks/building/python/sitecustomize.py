"""Comes first on a build's PYTHONPATH, and hooks the few modules that torchhooks watches.

It learns all of a setup.py's nvcc commands before the first one runs. cpp_extension calls nvcc by its full path, and
for one extension at a time, so a forked child goes through every extension and records the commands.
It also notes any wheel that setup.py downloads, and hands over to extensions.py and suites.py.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python of the build would pay for importing typing
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SESSION = os.path.dirname(_FOLDER)
_MOST_SECONDS = 120
_ENVIRONMENT_AT_START = dict(os.environ)


class _Finder:
    """An import hook that lets the other finders locate one module, and patches the module once it has loaded."""

    def __init__(self, name: str, watch: Any) -> None:
        self.name, self.watch = name, watch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        from importlib.util import find_spec

        self.name = ""  # taking this finder off sys.meta_path would make the running import skip the next one
        spec: Any = find_spec(name)
        if spec is None or not hasattr(spec.loader, "path"):  # a loader that serves other modules too
            return spec
        execute = spec.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            execute(module)
            self.watch(module)

        spec.loader.exec_module = execute_and_watch
        return spec


def _watch_downloads(module: Any) -> None:
    retrieve = module.urlretrieve

    def noted(url: Any, *args: Any, **kwargs: Any) -> Any:
        result = retrieve(url, *args, **kwargs)
        if str(url).endswith(".whl"):
            from contextlib import suppress

            with suppress(OSError), open(f"{_SESSION}/downloads", "a") as downloads:
                print(ascii(str(url))[1:-1], file=downloads)
        return result

    module.urlretrieve = noted


def _watch_commands(event: str, arguments: tuple[Any, ...]) -> None:
    """Shows the helper each GPU compiler that a script starts by itself."""
    if event not in ("subprocess.Popen", "os.system"):
        return
    command = arguments[event == "subprocess.Popen"]
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = " ".join(map(os.fsdecode, parts)).split()
    is_compiler = any(os.path.basename(word) in ("nvcc", "hipcc") for word in words)
    if is_compiler and any(word.endswith((".cu", ".hip")) for word in words):
        import subprocess
        from contextlib import suppress

        with suppress(OSError):
            with open(record := f"{_SESSION}/command-{os.getpid()}", "w", errors="surrogateescape") as file:
                file.write(" ".join(words))
            if subprocess.call(["/bin/sh", f"{_SESSION}/helper", "gpu-compiler", record]) == 1:
                raise SystemExit(1)


def _watch_extensions(module: Any) -> None:
    if not hasattr(module, "BuildExtension"):
        return
    build_extensions = module.BuildExtension.build_extensions

    def checked(command: Any) -> Any:
        has_kernels = any(map(_device_sources, command.extensions))
        if has_kernels and os.path.exists(f"{_SESSION}/helper") and _is_refused(module, command, build_extensions):
            raise SystemExit(1)
        return build_extensions(command)

    module.BuildExtension.build_extensions = checked


def _device_sources(extension: Any) -> list[str]:
    return [str(path) for path in extension.sources if str(path).endswith((".cu", ".hip"))]


def _is_refused(module: Any, command: Any, build_extensions: Any) -> bool:
    import subprocess
    import tempfile
    import time
    import warnings

    started = time.monotonic()
    try:
        folder = tempfile.mkdtemp(prefix="setup-", dir=_SESSION)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns about forking while torch's idle threads exist
            child = os.fork()
        if child == 0:
            try:
                _write_down(module, command, build_extensions, folder)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        with open(f"{_SESSION}/times", "a") as times:
            print("setup-py", started, time.monotonic(), file=times)
        if status:
            return False  # the real build will hit the same error and report it
        return subprocess.call(["/bin/sh", f"{_SESSION}/helper", "setup-py", f"{folder}/lines.json"]) == 1
    except OSError:
        return False


def _write_down(module: Any, command: Any, build_extensions: Any, folder: str) -> None:
    import json
    import traceback

    try:
        facts = _rehearse(module, command, build_extensions, folder)
    except Exception as error:
        facts = {"failed_in": [frame.name for frame in traceback.extract_tb(error.__traceback__)]}
    with open(f"{folder}/lines.json", "w") as file:
        json.dump(facts, file)


def _rehearse(module: Any, command: Any, build_extensions: Any, folder: str) -> dict[str, Any]:
    import shlex
    import signal
    import subprocess

    signal.alarm(_MOST_SECONDS)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    commands: list[tuple[str, str]] = []

    def note_command(words: list[str], **_: Any) -> None:
        commands.append((" ".join(map(shlex.quote, words)), os.getcwd()))

    def note_ninja(build_directory: str, *_: Any, **__: Any) -> None:
        listed = subprocess.check_output(["ninja", "-t", "commands"], cwd=build_directory)
        commands.extend((line, build_directory) for line in os.fsdecode(listed).splitlines())

    def compile_only(extension: Any) -> None:
        command.compiler.compile(
            _device_sources(extension),
            output_dir=folder,
            macros=extension.define_macros,
            include_dirs=extension.include_dirs,
            extra_postargs=extension.extra_compile_args or [],
        )

    # A project's own build_extension may do anything, so it is not run, and the recorded commands may be incomplete.
    owners = [cls for cls in type(command).__mro__ if "build_extension" in vars(cls)]
    is_complete = all(
        owner.__module__.split(".")[0] in ("setuptools", "distutils", "Cython", "torch") for owner in owners
    )
    is_complete = is_complete and all(extension.sources for extension in command.extensions)
    command.is_rehearsal = True  # for extensions.py
    command.extensions = list(filter(_device_sources, command.extensions))
    command.compiler.spawn = command.compiler.call = note_command
    command.build_extension, command.parallel, module._run_ninja_build = compile_only, None, note_ninja
    build_extensions(command)
    return {
        "root": os.getcwd(),
        "commands": commands,
        "is_complete": is_complete,
        "environment": dict(os.environ),
        "environment_at_start": _ENVIRONMENT_AT_START,
    }


def _load(name: str) -> Any:
    from importlib.machinery import SourceFileLoader

    module = type(sys)(f"torchhooks_{name}")
    SourceFileLoader(module.__name__, f"{_SESSION}/{name}.py").exec_module(module)
    return module


def _watch_build_ext(module: Any) -> None:
    own = vars(module.build_ext).get("build_extensions")

    def build_extensions(command: Any) -> Any:
        theirs = own.__get__(command) if own else super(module.build_ext, command).build_extensions
        return _load("extensions").build(command, theirs) if os.path.exists(f"{_SESSION}/helper") else theirs()

    module.build_ext.build_extensions = build_extensions


def _watch_arguments(module: Any) -> None:
    parse_known_args = module.ArgumentParser.parse_known_args

    def parse(parser: Any, *args: Any, **kwargs: Any) -> Any:
        options, rest = parse_known_args(parser, *args, **kwargs)
        if os.path.basename(sys.argv[0]) == "run_test.py" and hasattr(options, "include"):
            _load("suites").leave_out_passed(options)
        return options, rest

    module.ArgumentParser.parse_known_args = parse


def _import_hidden_sitecustomize() -> None:
    """Imports the sitecustomize that this one hides. EasyBuild's Python needs it to find other modules' packages."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if getattr(sys, "argv", None) == ["-c", "clean", "--all"] and os.path.exists(f"{_SESSION}/resumable"):
        os._exit(0)  # pip has a failed setup.py remove its objects, which the next attempt needs
    if hasattr(sys, "addaudithook"):  # Python 3.8, which extensions.py needs
        sys.meta_path.insert(0, _Finder("setuptools.command.build_ext", _watch_build_ext))
    if os.path.basename(getattr(sys, "argv", [""])[0]) == "run_test.py":
        sys.meta_path.insert(0, _Finder("argparse", _watch_arguments))
    if os.path.exists(f"{_SESSION}/kernels"):
        sys.meta_path.insert(0, _Finder("torch.utils.cpp_extension", _watch_extensions))
        sys.meta_path.insert(0, _Finder("urllib.request", _watch_downloads))
    if os.path.exists(f"{_SESSION}/pending") and hasattr(sys, "addaudithook"):
        sys.addaudithook(_watch_commands)
    _import_hidden_sitecustomize()
