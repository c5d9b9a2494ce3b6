"""Ctrl-C and SIGTERM end a command with all that it has started, and leave nothing behind."""

import os
import signal
import subprocess
import sys
import time

import pytest

from lab import environment, is_running, write
from module_site import ModuleSite


def interrupted(arguments, ready, send, number, **variables):
    process = subprocess.Popen(
        [sys.executable, "-m", "torchhooks", *arguments],
        env=environment(**variables),
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not ready.exists() and process.poll() is None:
        time.sleep(0.02)
    send(process.pid, number)
    return process.communicate(timeout=50)[1], process.returncode


@pytest.mark.parametrize("command", ["audit", "doctor", "site", "site, loading"])
@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
@pytest.mark.real
def test_no_process_and_no_temporary_file_is_left(lab, venv, command, send, number):
    mark, ready, temporary, site = f"986.{os.getpid()}", lab.home / "ready", lab.home / "tmp", ModuleSite(lab)
    script = f"trap '' INT TERM; setsid sleep {mark} & touch {ready}; wait"
    temporary.mkdir()
    venv.module("p/m")
    venv.package("p", f"import os\nos.system({script!r})")
    hangs = f"os.execute([[{script}]])" * (command == "site, loading")
    site.module("p/1", prefix=venv.prefix, text=f'setenv("EBROOTP", "{venv.prefix}") {hangs}')
    arguments = {
        "audit": ["audit", venv.prefix, "--confirm"],
        "doctor": ["doctor", "p", "--python", venv.python],
    }.get(command, ["site", "--confirm"])
    assert interrupted(arguments, ready, send, number, TMPDIR=temporary, **site.variables) == (b"", 128 + number)
    assert not (is_running(f"sleep {mark}") or is_running(str(lab.home)) or os.listdir(temporary))


def test_a_job_array_is_cancelled(lab):
    site, ready, cancelled = ModuleSite(lab), lab.home / "ready", lab.home / "cancelled"
    site.program("a/1")
    site.module("a/1")
    write(lab.home / "bin/sbatch", f'#!/bin/sh\necho "$@" > {ready}.part; mv {ready}.part {ready}; sleep 99').chmod(
        0o755
    )
    write(lab.home / "bin/scancel", f'#!/bin/sh\necho "$@" > {cancelled}').chmod(0o755)
    site.variables["PATH"] = f"{lab.home}/bin:{site.variables['PATH']}"
    assert interrupted(["site", "--slurm"], ready, os.kill, signal.SIGTERM, **site.variables) == (b"", 143)
    assert f"--job-{cancelled.read_text().strip().lstrip('-')}" in ready.read_text().split()
    assert os.listdir(lab.home / "cache/torchhooks/site") == []


@pytest.mark.parametrize("moment", ["before", "after_in_parent"])
def test_ctrl_c_during_a_fork(lab, moment):
    site = ModuleSite(lab)
    for name in ("a/1", "b/1"):
        site.program(name), site.module(name)
    hook = f"import os, signal\nos.register_at_fork({moment}=lambda: os.kill(os.getpid(), signal.SIGINT))"
    variables = {**site.variables, "PYTHONPATH": write(lab.home / "hook/sitecustomize.py", hook).parent}
    assert interrupted(["site"], lab.home, lambda *_: None, signal.SIGINT, **variables) == (b"", 130)
    assert not is_running(str(lab.home))
