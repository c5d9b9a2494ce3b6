"""Real tools fail, and `explain` names the cause. Each log gives the same answer however it is pasted."""

import io
import json
import re
import sys

import pytest

import provision
from cmake_project import Project, ops
from easybuild_site import add_cmake_source, assert_built, easyconfig, make_site
from lab import distribution, run, write
from torchhooks.diagnose.explain.report import explain
from torchhooks.settings.layers import Settings

PASTED = {
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "colour": lambda text: re.sub(r"(?i)error|failed", "\x1b[1;31m\\g<0>\x1b[0m", text),
    "time stamps": lambda text: re.sub(r"(?m)^", "2026-01-02T03:04:05.678Z ", text),
    "lost quotes": lambda text: re.sub("['\"`‘’]", "", text),
    "quoted": lambda text: re.sub(r"(?m)^", "> ", text),
}
PYTHON, PIP = sys.executable, f"{sys.executable} -m pip install --no-index --target out"
CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\n"
SUITE = "def test_a(): assert 1 == 2\ndef test_b(): raise MemoryError\ndef test_c(): pass"


def errors_of(log):
    return [each for each in explain(io.BytesIO(log.encode()), Settings()).findings if each.severity == "error"]


def cause_of(log):
    (clean,) = errors_of(log)
    for form, paste in PASTED.items():
        answer = [(each.code, each.summary, each.fix) for each in errors_of(paste(log))]
        assert answer == [(clean.code, clean.summary, clean.fix)], form
    return clean


@pytest.mark.parametrize(
    ("code", "named", "command", "files"),
    [
        ("disk-full", "disk", "gcc -S a.c -o /dev/full", {"a.c": "int n;"}),
        ("out-of-memory", "cc1", "gcc -B. -c a.c", {"a.c": "", "cc1": "#!/bin/sh\nkill -9 $$"}),
        ("out-of-memory", "memory", f"ulimit -v 900000; {PYTHON} -c 'bytes(2**33)'", {}),
        ("toolchain-too-old", "vfuture", "gcc -c a.c", {"a.c": 'void f(void) { asm("vfuture %xmm0"); }'}),
        ("toolchain-too-old", "-mavx9000", "gcc -mavx9000 -c a.c", {"a.c": ""}),
        ("toolchain-too-old", "CMake 9.1", "cmake -B b", {"CMakeLists.txt": "cmake_minimum_required(VERSION 9.1)"}),
        ("missing-dependency", "Nonesuch", "cmake -B b", {"CMakeLists.txt": CMAKE + "find_package(Nonesuch REQUIRED)"}),
        ("missing-dependency", "nccl9.h", "make", {"a.c": "#include <nccl9.h>", "Makefile": "a.o:"}),
        ("missing-dependency", "absent", f"{PIP} --no-build-isolation .", {"setup.py": "import absent"}),
        ("missing-dependency", "op_cuda", f"{PYTHON} -c 'import p'", {"p/__init__.py": "import p.op_cuda"}),
        ("missing-dependency", "nonesuch/1", "/usr/share/lmod/lmod/libexec/lmod bash load nonesuch/1", {}),
        ("bad-source", "a.c", "patch -p0 < p", {"a.c": "one\n", "p": "--- a.c\n+++ a.c\n@@ -1 +1 @@\n-two\n+three\n"}),
        ("bad-source", "archive", "tar xzf a.tar.gz", {"a.tar.gz": "<html>"}),
        ("not-pic", "a.o", "gcc -fno-pic -c a.c; gcc -shared a.o", {"a.c": "int n; int *f(void) { return &n; }"}),
        (
            "link-too-large",
            "too large",
            "gcc a.c",
            {"a.c": "char a[1L << 31], b[1L << 31], c[9]; int main() { return a[0] + b[0] + c[0]; }"},
        ),
        ("missing-library", "CMake target", "gcc a.c -lre2::re2", {"a.c": "int main() {}"}),
        ("missing-library", "system's own", "ld -nostdlib -lpthread", {}),
        (
            "crash",
            "boom",
            "g++ a.cc; ./a.out",
            {"a.cc": '#include <stdexcept>\nint main() { throw std::range_error("boom"); }'},
        ),
        ("test-failure", "2 of its tests", f"{PYTHON} -m pytest -p no:cacheprovider", {"test_x.py": SUITE}),
        ("build-failure", "build failed", "make", {"Makefile": "all:\n\t@echo it is odd; false"}),
    ],
)
def test_each_kind(lab, code, named, command, files):
    for name, text in files.items():
        write(lab.home / name, text).chmod(0o755)
    result = run("sh", "-c", f"({command}) 2>&1", cwd=lab.home, MODULEPATH=lab.home)
    finding = cause_of(result.stdout)
    assert finding.code == code and named in finding.summary, result.stdout


def test_pip_check(lab):
    distribution(lab.home, "p", "1", requires=["q==1"])
    distribution(lab.home, "q", "2")
    finding = cause_of(run(provision.plain_python() / "bin/python", "-m", "pip", "check", PYTHONPATH=lab.home).stdout)
    assert (finding.code, finding.summary) == ("version-conflict", "p 1 wants q==1, and q 2 is installed")


@pytest.mark.parametrize(
    ("flag", "code"), [("-arch=sm_35", "cuda-arch"), ("-Wl,--as-needed --std=c++29", "toolchain-too-old")]
)
def test_nvcc(lab, flag, code):
    result = run(provision.cuda_toolkit() / "bin/nvcc", *flag.split(), "-c", write(lab.home / "a.cu", ""), cwd=lab.home)
    assert cause_of(result.stderr).code == code


def test_an_operator_namespace_that_is_registered_twice():
    code = "import torch; kept = [torch.library.Library('ours', 'DEF') for _ in 'ab']"
    finding = cause_of(run(provision.cuda_torch() / "bin/python", "-c", code).stderr)
    assert finding.code == "duplicate-registration" and "ours" in finding.summary


def test_ptx_that_is_too_new(lab):
    ptx = write(lab.home / "a.ptx", ".version 99.0\n.target sm_80\n")
    assert cause_of(run(provision.cuda_toolkit() / "bin/ptxas", ptx, cwd=lab.home).stderr).code == "driver-too-old"


@pytest.mark.parametrize("makes_above", [0, 1])
def test_of_two_attempts_the_last_counts(lab, makes_above):
    def log_of(command):
        return run("sh", "-c", f"({command}) 2>&1", cwd=project.home, MAKELEVEL=makes_above).stdout

    project = Project(lab.home, ops("m"), "#include <absent.h>")
    first = log_of("cmake -B b && cmake --build b")
    write(project.home / "ops.cpp", "int n = ;")
    assert cause_of(first + log_of("cmake --build b")).code == "build-failure"


def test_a_warning_explains_a_crash():
    code = (
        "import warnings, os; warnings.warn('/x/image.so: undefined symbol: _ZN3c104goneEv'); os.kill(os.getpid(), 11)"
    )
    assert cause_of(run("sh", "-c", '"$0" -c "$1"; true', sys.executable, code).stderr).code == "abi-mismatch"


PROBES = """include(CheckIncludeFile)
include(CheckFunctionExists)
enable_language(C)
check_include_file(absent.h HAS_IT)
check_function_exists(absent HAS_THAT)
find_package(Nonesuch)
execute_process(COMMAND cat ${CMAKE_BINARY_DIR}/CMakeFiles/CMakeError.log)
"""


@pytest.mark.parametrize("release", ["5.4", "4.9"])
def test_easybuilds_console_and_log_file(lab, release):
    site = make_site(lab.home / "site", release)

    def logs(name, code, **parameters):
        sources = add_cmake_source(site, name, PROBES + ops("m"), code)
        result = site.eb(easyconfig(site, "CMakeMake", name, sources=sources, dependencies=[], **parameters))
        found = [*site.home.glob(f"tmp/**/easybuild-{name}-*.log"), *site.home.glob(f"software/{name}/**/*.log")]
        return result, found[0].read_text()

    healthy, log = logs("healthy", '#warning "error: not really"\nstatic int unused;')
    assert_built(healthy)
    assert "absent.h" in log and errors_of(healthy.stdout) == errors_of(log) == []
    for name, code, parameters, expected in (
        ("header", "#include <gone.h>", {}, ("missing-dependency", "gone.h")),
        ("sum", "", {"checksums": ["0" * 64]}, ("bad-source", "sum-1.0.tar.gz")),
        ("tests", "", {"test_cmd": "false", "runtest": "it"}, ("test-failure", "was built")),
    ):
        result, log = logs(name, code, **parameters)
        for finding in (*errors_of(result.stdout), cause_of(log)):
            assert finding.code == expected[0] and expected[1] in finding.summary, json.dumps(finding.to_dict())
        assert errors_of(result.stdout)


def test_pytorchs_test_step_is_grouped_and_set_against_its_allowance(lab):
    write(lab.home / "test_nn.py", SUITE)
    suite = run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", cwd=lab.home, COLUMNS=200).stdout
    verdict = "== 2026-01-02 03:04:05,678 build_log.py:226 ERROR EasyBuild encountered an error: "
    verdict += "Too many failed tests (2), maximum allowed is 1: 2 test failures, 0 test errors (out of 3):\n"
    finding = cause_of(suite + verdict + "Failed tests (suites/files):\n\ttest_nn (2 failed, 1 passed)\n")
    assert finding.summary == "PyTorch was built, and its tests failed: 2 of them, where the recipe allows 1"
    assert {("suites", "test_nn (2)"), ("node", "1 from too little memory")} <= set(finding.details)
