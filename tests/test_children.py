"""One runner starts every child Python, and keeps its deadline and its clean-up from outside."""

import ast
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import torchhooks
from exercising import settings_with, statuses_of, verified
from lab import is_running
from torchhooks.host.children import Child

LAUNCHERS = {"Popen", "run", "call", "check_call", "check_output", "getoutput", "getstatusoutput"}
OS_LAUNCHERS = ("system", "popen", "exec", "spawn", "posix_spawn")
# None of these starts a Python to ask it something.
OTHER_LAUNCHERS = {
    "binary/elf/mangling.py": "c++filt, from a layer below the runner",
    **dict.fromkeys(
        (f"building/python/{name}.py" for name in ("sitecustomize", "extensions", "suites")),
        "it runs in the build's Python, which cannot import torchhooks",
    ),
    "building/early_checks/links/linker.py": "the linker, as a part of the build's process group",
    "building/patches.py": "patch",
    "building/run/foreground.py": "the user's own command, which has no deadline",
    "building/run/output_copy.py": "cat, which must outlive torchhooks",
    "site/slurm.py": "sbatch and scancel",
}


def is_a_launcher(module, name):
    return name in LAUNCHERS if module == "subprocess" else module == "os" and name.startswith(OS_LAUNCHERS)


def test_no_other_file_starts_a_process():
    top, found = Path(torchhooks.__file__).parent, set()
    for path in top.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_called = isinstance(node, ast.Attribute) and is_a_launcher(getattr(node.value, "id", ""), node.attr)
            names = node.names if isinstance(node, ast.ImportFrom) else ()
            if is_called or any(is_a_launcher(node.module, alias.name) for alias in names):
                found.add(str(path.relative_to(top)))
    assert found - set(OTHER_LAUNCHERS) == {"host/children.py"}


@pytest.mark.parametrize(("end", "status"), [("exit 3", 3), ("kill -SEGV $$", -11), ("exec sleep 99", None)])
def test_a_daemon_ends_with_the_child_and_the_callers_own_children_stay(end, status):
    mark = f"985.{os.getpid()}"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        script = f"trap '' INT TERM; (setsid sleep {mark} &); echo said; {end}"
        finished = Child(["sh", "-c", script], None, may_start_daemons=True).finish(50 if status else 1)
        assert finished == (status, b"said\n", b"") and not is_running(f"sleep {mark}") and bystander.poll() is None


def test_a_process_that_holds_the_pipe_open_is_not_waited_for():
    mark = f"984.{os.getpid()}"
    assert Child(["sh", "-c", f"sleep {mark} & echo said"], None).finish(5000) == (0, b"said\n", b"")
    assert not is_running(f"sleep {mark}")


@pytest.mark.parametrize("may_start_daemons", [False, True])
def test_an_ignored_signal_is_not_inherited(may_start_daemons):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        child = Child([sys.executable, "-Sc", "import os; os.kill(os.getpid(), 2)"], None, may_start_daemons)
    finally:
        signal.signal(signal.SIGINT, before)
    assert b"KeyboardInterrupt" in child.finish(50).errors


def test_verify_ends_what_blocks_every_signal_and_leaves_no_daemon(lab, venv):
    mark = f"983.{os.getpid()}"
    venv.package("fastop", f"import os, signal\nsignal.alarm(0)\nos.system('(setsid sleep {mark} &)')")
    deaf = "import signal, time\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\ntime.sleep(9999)"
    config = settings_with(lab.home, "trial_seconds = 2", deaf=deaf, works="pass")
    report = verified("--python", venv.python, "--config", config)
    assert statuses_of(report) == {"deaf": "unchecked", "works": "ok"} and "hangs" in report["findings"][0]["message"]
    assert not is_running(f"sleep {mark}")
