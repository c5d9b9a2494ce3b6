"""An audit does no harm: the plain one runs nothing of the tree, and the trial changes nothing in it."""

import os
import sys

import pytest

import provision
from lab import cli, defines, run, uses, write
from provision import call
from python_site import constructor

# As a container's seccomp profile or a site's sysctl does. Its arguments are the calls to refuse, then a command.
REFUSES = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#define REFUSE(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)
int main(int count, char **words) {
  struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                REFUSE(strstr(words[1], "unshare") ? SYS_unshare : -1),
                                REFUSE(strstr(words[1], "landlock") ? 444 : -1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  struct sock_fprog program = {6, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 99;
  return execv(words[2], words + 2);
}"""
WRITES = """import contextlib, os, shutil
here = __path__[0]
for change in (lambda: open(here + "/cache", "w"), lambda: os.mkdir(here + "/new"), lambda: os.remove(here + "/data"),
               lambda: os.rename(here + "/data", here + "/moved"), lambda: shutil.rmtree(here + "/folder"),
               lambda: open(here + "/data", "a").write("x"), lambda: os.symlink("data", here + "/link")):
    with contextlib.suppress(OSError):
        change()
open(os.environ["TMPDIR"] + "/allowed", "w")
from . import m"""


@pytest.mark.parametrize("refused", ["", "unshare", "unshare landlock"])
def test_the_trial_leaves_the_installation_as_it_was(lab, venv, refused):
    venv.module("p/m", constructor(f'fopen("{venv.folder}/p/native", "w")'))
    home = venv.package("p", WRITES).parent
    write(home / "data", "old")
    write(home / "folder/file", "")
    before = set(venv.prefix.rglob("*"))
    result = run(
        lab.compile("refuses", REFUSES), refused, sys.executable, "-m", "torchhooks", "audit", venv.prefix, "--confirm"
    )
    if result.returncode == 99:
        pytest.skip("this kernel has no seccomp filters")
    is_told = "neither a mount namespace nor Landlock" in result.stdout
    assert result.returncode == 0 and (home / "data").read_text() == "old" and (is_told or "landlock" not in refused)
    assert set(venv.prefix.rglob("*")) - before == ({home / "native"} if is_told else set()) and before <= set(
        venv.prefix.rglob("*")
    )


@pytest.mark.parametrize("release", ["this", pytest.param("3.15", marks=pytest.mark.real)])
def test_the_plain_audit_runs_no_start_up_code_of_the_tree(lab, release):
    call(
        sys.executable if release == "this" else provision.python_3_15(), "-m", "venv", "--without-pip", lab.home / "v"
    )
    python, folder = lab.home / "v/bin/python", next(lab.home.glob("v/lib/python*/site-packages"))
    leaves_a_mark = f"import os; os.makedirs({str(lab.home / 'ran')!r}, exist_ok=True)\n"
    write(folder / "a.pth", f"{lab.home}/added\n{leaves_a_mark}")
    write(folder / "b.start", "starter:main\n")
    write(folder / "starter.py", f"{leaves_a_mark}def main(): pass")
    write(folder / "sitecustomize.py", leaves_a_mark)
    (lab.home / "added").mkdir()
    said = cli("audit", lab.home / "v", "--python", python, "--verbose").stderr
    assert f"'{folder}', '{lab.home}/added'" in said and not (lab.home / "ran").exists()
    assert run(python, "-c", "").returncode == 0 and (lab.home / "ran").exists()


def test_relative_paths_hold_in_the_trial(lab, venv):
    venv.module("p/m", uses("f"), lab.library("libs/libf.so", defines("f")))
    venv.package("p", "import helper\nfrom . import m")
    write(lab.home / "more/helper.py", "")
    shell = {"cwd": lab.home, "LD_LIBRARY_PATH": "libs", "PYTHONPATH": "more"}
    for command in (["audit", "venv", "--confirm"], ["doctor", "p"]):
        for options, path in (
            (["--python", "venv/bin/python"], os.environ["PATH"]),
            ([], f"venv/bin:{os.environ['PATH']}"),
        ):
            result = cli(*command, *options, PATH=path, **shell)
            assert result.returncode == 0 and result.stdout.endswith("0 errors, 0 warnings, 0 unchecked\n"), result


def test_a_relative_interpreter_checks_the_dependencies_of_a_build(lab, venv):
    venv.module("p/m", constructor("abort()"))
    venv.package("p", "from . import m")
    for words in (["--python", "venv/bin/python", "--", "true"], ["--", "venv/bin/python", "-c", ""]):
        result = cli("run", *words, cwd=lab.home, CMAKE_PREFIX_PATH=venv.prefix)
        assert "warning[crash]: a package of a dependency cannot be imported" in result.stderr
