"""The program that the Python under trial runs. It may import only that Python's standard library, and little of it.

It imports the packages. Further files are then tried in forks, so that a crash costs only one of them.
"""

from __future__ import annotations

import json
import mmap
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


# The audit events that change a file, each with the positions of its paths.
WRITES = {"os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,), "shutil.rmtree": (0,), "open": (0,)}
WRITES.update({f"os.{name}": (0,) for name in ("chmod", "chown", "mkdir", "remove", "rmdir", "truncate", "utime")})


def refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    """Guards the installation against Python's own writes, also where the kernel cannot."""
    if event not in WRITES or (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)):
        return
    for path in (arguments[index] for index in WRITES[event] if not isinstance(arguments[index], int)):
        real = os.path.realpath(os.fsdecode(path)) + "/"
        is_harmless = real.startswith(SCRATCH + "/") or (event == "os.mkdir" and os.path.exists(real))
        if not is_harmless and any(real.startswith(tree + "/") for tree in PLAN["read_only"]):
            raise OSError(30, "Read-only file system", path)


def record(**event: object) -> None:
    """Opens the file each time, because an import may close every descriptor."""
    records = os.open(f"{SCRATCH}/records", os.O_WRONLY | os.O_APPEND)
    os.write(records, json.dumps(event).encode() + b"\n")
    os.close(records)


def output_size() -> int:
    return os.stat(f"{SCRATCH}/output").st_size


def watch_loads(event: str, arguments: tuple[Any, ...]) -> None:
    """Records each load before it happens, so that a crash leaves the name of its file."""
    if event == "import" and arguments[1]:
        record(opens=os.fsdecode(arguments[1]), flags=sys.getdlopenflags())
    elif event == "ctypes.dlopen" and arguments[0]:
        mode = sys._getframe(1).f_locals.get("mode")
        record(opens=os.fsdecode(arguments[0]), flags=mode if isinstance(mode, int) else 0)


def record_loaded_modules() -> None:
    """Records each extension module once it has loaded, to tell a crash in loading it from a later exit."""
    import _imp

    create = _imp.create_dynamic

    def create_and_record(spec: Any, *arguments: Any) -> Any:
        module = create(spec, *arguments)
        record(mapped=[os.path.realpath(spec.origin)])
        return module

    _imp.create_dynamic = create_and_record


def mapped_files() -> set[str]:
    with open("/proc/self/maps", "rb") as maps:
        return {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line}


def innermost_source(error: BaseException) -> str:
    source, trace = "", error.__traceback__
    while trace:
        name = trace.tb_frame.f_code.co_filename
        source = name if os.path.isabs(name) and "/importlib/" not in name else source
        trace = trace.tb_next
    return source


def attempt(step: str, work: Callable[[], object]) -> bool:
    before = mapped_files()
    record(begins=step, output=output_size())
    errors: list[str] = []
    source = ""
    try:
        work()
    except BaseException as raised:
        source = innermost_source(raised)
        error: BaseException | None = raised
        while error is not None and len(errors) < 10:
            errors.append(f"{type(error).__name__}: {str(error).strip()[:4000]}")
            error = error.__cause__ or error.__context__
    record(ends=step, errors=errors, source=source, mapped=sorted(mapped_files() - before))
    return not errors


def attempt_import(name: str) -> bool:
    return attempt(name, lambda: __import__(name))


def attempt_file(path: str, first: str, module: str) -> bool:
    """Loads the file before importing it, to tell a crash in a constructor from one in the module's init function."""

    def work() -> None:
        try:
            __import__(first or "sys")
        except BaseException as error:
            record(first_failed=type(error).__name__)
        __import__("ctypes").CDLL(path, sys.getdlopenflags())
        record(mapped=[os.path.realpath(path)])
        __import__(module or "sys")

    return attempt(path, work)


def start(work: Callable[[], object]) -> int:
    process = os.fork()
    if process == 0:
        try:
            work()
        finally:
            os._exit(0)
    return process


def try_in_forks(steps: list[list[str]]) -> None:
    """Runs the steps in one fork until one fails. That one is retried in a fresh fork, to rule out the earlier ones."""
    while steps:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may have set it to be ignored, or to reap
        done = mmap.mmap(-1, len(steps))  # shared with the fork, and not a descriptor that it could close

        def work(steps: list[list[str]] = steps, done: mmap.mmap = done) -> None:
            for index, step in enumerate(steps):
                if not attempt_file(*step):
                    break
                done[index] = 1

        record(forks=True)
        status = os.waitpid(start(work), 0)[1]
        record(status=-os.WTERMSIG(status) or os.WEXITSTATUS(status), output=output_size())
        steps = steps[sum(done[:]) or 1 :]


def main(plan: dict[str, Any]) -> None:
    sys.path[:0] = [folder for folder in plan["folders"] if folder not in sys.path]
    del sys.argv[1:]
    sys.addaudithook(watch_loads)
    sys.addaudithook(refuse_writes)
    record_loaded_modules()
    if all(map(attempt_import, plan["imports"])):
        for steps in plan["then"]:
            try_in_forks(steps)
        for name in plan["last"]:
            attempt_import(name)
    record(done=True)


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)
    SCRATCH = os.path.realpath(sys.argv[1])
    with open(f"{sys.argv[1]}/plan.json") as file:
        PLAN = json.load(file)
    main(PLAN)
