"""`torchhooks run` is invisible to a command that works, and explains one that fails."""

import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from lab import cli, environment, is_running, run, write

RUN = [sys.executable, "-B", "-m", "torchhooks", "run", "--"]
# It prints each signal as it comes. After SIGTERM it takes longer to save its work than other commands are given.
JOB = """import os, signal, sys, time
numbers = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGTERM:
    print(number.name, flush=True)
time.sleep(1.2)
print("saved", signal.sigpending())
sys.exit(7)"""


def started(*command, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    process = subprocess.Popen([*RUN, *command], env=environment(**variables), **options)
    assert process.stdout.readline() == "ready\n"
    return process


def in_a_shell(script, prefix=RUN, **options):
    return run("bash", "-o", "pipefail", "-c", script.replace("RUN", shlex.join(prefix)), **options)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once_and_the_command_decides_its_end(lab, send):
    process = started(sys.executable, "-c", JOB, TMPDIR=lab.home)
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    send(process.pid, signal.SIGTERM)
    assert process.communicate(timeout=50) == ("saved set()\n", "") and process.returncode == 7
    assert not os.listdir(lab.home)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_command_that_catches_no_signal_dies_of_it(lab, number, status):
    mark = f"982.{os.getpid()}"
    process = started("sh", "-c", f"echo ready; exec sleep {mark}", TMPDIR=lab.home)
    process.send_signal(number)
    assert process.communicate(timeout=50) == ("", "") and process.returncode == status
    assert not is_running(f"sleep {mark}")


@pytest.mark.parametrize(
    "script",
    [
        "RUN seq 1000 > /dev/full",
        "RUN seq 1000 >&-",
        "RUN seq 1000000 | head -1",
        "ulimit -f 8; RUN seq 100000 > out",
        "ulimit -f 8; RUN seq 100000 | wc -l",
        "ulimit -f 0; RUN seq 100000 2> /dev/full | wc -l",
    ],
)
def test_output_fares_as_the_plain_commands_does(lab, script):
    plain, ours = (in_a_shell(script, prefix, cwd=lab.home) for prefix in ([], RUN))
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)


def test_a_server_that_is_left_running_can_write_afterwards(lab):
    server = "(while [ ! -e gone ]; do sleep .02; done; echo later) & echo first"
    assert in_a_shell(f"RUN sh -c '{server}'; touch gone", cwd=lab.home).stdout == "first\nlater\n"


def test_a_terminal_stays_one():
    ours, theirs = pty.openpty()
    status = subprocess.call([*RUN, "sh", "-c", "test -t 1 && test -t 2 && echo yes"], stdout=theirs, stderr=theirs)
    assert status == 0 and os.read(ours, 99) == b"yes\r\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("fills", ["FILL; truncate -s -8k $TMPDIR/fill; RUN sh -c 'BUILD'", "RUN sh -c 'FILL; BUILD'"])
def test_a_full_temporary_directory_costs_only_our_checks(lab, fills):
    write(lab.home / "CMakeLists.txt", "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)")
    script = fills.replace("FILL", "cat /dev/zero > $TMPDIR/fill").replace("BUILD", "cmake -B b && cmake --build b")
    script = f"mkdir tmp; mount -t tmpfs -o size=1m none tmp || exit 99; export TMPDIR=$PWD/tmp; {script}"
    if run("unshare", "-rm", "true").returncode:
        pytest.skip("this kernel gives no mount namespace")
    result = run("unshare", "-rm", "sh", "-c", script.replace("RUN", shlex.join(RUN)), cwd=lab.home)
    assert result.returncode == 0 and (lab.home / "b/Makefile").exists() and "Traceback" not in result.stderr, result
    assert "could not check" in result.stderr


@pytest.mark.parametrize("redirection", ["", "> log 2>&1; cat log >&2"])
def test_the_cause_is_the_one_that_explain_finds(lab, redirection):
    write(lab.home / "a.c", "int f(void) { int unused; return 0; }")
    said = in_a_shell(f"RUN gcc -Wall -Werror -c a.c {redirection}", cwd=lab.home).stderr
    explained = cli("explain", "-", stdin=said.partition("torchhooks:")[0]).stdout
    assert "-Wno-error" in explained and explained.strip() in said
