"""`explain`, `run` and `doctor` look at who was running and at the machine, and read pastes as people make them."""

import io
import os
import pty
import re
import sys
import textwrap

import pytest

from lab import cli, cli_json, run, write
from module_site import ModuleSite
from torchhooks.diagnose.explain.report import explain
from torchhooks.knowledge import table
from torchhooks.settings.layers import Settings

NEEDS_CUDNN = "#include <cudnn_graph.h>\n"
OLD_TORCH = (
    'Traceback (most recent call last):\n  File "/projects/moss/experiments/segmentation/fit.py", line 3, in <module>\n'
    '    @torch.library.custom_op("a::b")\n'
    "AttributeError: module 'torch.library' has no attribute 'custom_op'\n"
)
TOO_OLD = (
    "RuntimeError: The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver by "
    "downloading and installing a new version\n"
)


def report_on(text):
    return explain(io.BytesIO(text.encode()), Settings())


def fix_of(output):
    return re.search(r"fix .*?`(.+?)`", output)[1]


@pytest.mark.parametrize(
    ("place", "variables"),
    [
        ("cuDNN/9", {"EBROOTCUDNN": "cuDNN/9"}),
        ("env/lib/python3.11/site-packages/nvidia/cudnn", {"VIRTUAL_ENV": "env"}),
        ("it's here/targets/x86_64-linux", {"CONDA_PREFIX": "it's here"}),
    ],
)
def test_run_says_where_a_header_is_and_the_fix_works(lab, place, variables):
    write(lab.home / place / "include/cudnn_graph.h", "")
    write(lab.home / "a.c", NEEDS_CUDNN)
    result = cli("run", "--", "gcc", "-c", "a.c", cwd=lab.home, **{k: lab.home / v for k, v in variables.items()})
    assert result.returncode == 1 and "fatal error" in result.stderr and not result.stdout
    assert run("bash", "-c", f"{fix_of(result.stderr)}; gcc -c a.c", cwd=lab.home).returncode == 0


def test_a_library_in_a_module_that_is_not_loaded(lab):
    site = ModuleSite(lab)
    site.library("NCCL/2.20", "libnccl_odd.so")
    site.module("NCCL/2.20")
    source = write(lab.home / "a.c", "int main(void) {}")
    result = cli("run", "--", "gcc", source, "-lnccl_odd", "-o", lab.home / "a", **site.variables)
    assert fix_of(result.stderr) == "module load NCCL/2.20"


def test_explain_looks_only_where_the_logs_paths_exist(lab):
    write(lab.home / "cuDNN/include/cudnn_graph.h", "")
    log = run("gcc", "-fsyntax-only", write(lab.home / "src/a.c", NEEDS_CUDNN)).stderr

    def fix(text):
        return cli_json("explain", "-", stdin=text, EBROOTCUDNN=lab.home / "cuDNN")["findings"][0]["fix"]

    assert str(lab.home / "cuDNN/include") in fix(log)
    assert "CUDNN_INCLUDE_DIR" in fix(log.replace(str(lab.home), "/on/another/machine"))


def test_the_real_compilers_version_is_asked_for(lab):
    result = cli("run", "--", "g++", "-std=c++99", "-c", write(lab.home / "a.cpp", ""), cwd=lab.home, CXX="g++")
    assert f"g++ is {run('g++', '-dumpfullversion').stdout.strip()}" in result.stderr


def test_a_command_under_run_keeps_its_terminal(lab):
    ours, theirs = pty.openpty()
    code = "import sys; print('tty', sys.stdout.isatty(), sys.stderr.isatty())"
    command = f'{sys.executable} -m torchhooks run -- {sys.executable} -c "{code}" >{os.ttyname(theirs)} 2>&1'
    assert run("sh", "-c", command, cwd=lab.home).returncode == 0 and b"tty True True\r\n" in os.read(ours, 9999)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("prompt", ["", "$ python fit.py\n"])
def test_a_failed_load_is_the_cause_of_what_follows(lab, prompt):
    site = ModuleSite(lab)
    refusal = run(site.variables["LMOD_CMD"], "bash", "load", "fern/3", **site.variables).stderr
    failure = run(sys.executable, "-c", "import nonesuch").stderr
    (finding,) = report_on(refusal + prompt + failure).findings
    assert "fern/3" in finding.summary
    assert "nonesuch" in report_on(f"{refusal}$ module load fern/4\n{prompt}{failure}").findings[0].summary


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: " ".join(text.split()),
        lambda text: text.replace("\n", "\\n"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: re.sub(r"(?m)^", "[rank3]: ", text),
        lambda text: re.sub(r"(?m)^", "[default0]:", text),
        lambda text: re.sub(r"(?m)^    @", "----> 3 @", text),
        lambda text: text.splitlines()[-1].partition(": ")[2],
        lambda text: "\n".join(part for line in text.splitlines() for part in textwrap.wrap(line, 45)),
        lambda text: re.sub(r"(.{60})(?=.)", "\\1\n", text),
    ],
)
@pytest.mark.parametrize("text", [OLD_TORCH, TOO_OLD])
def test_pastes(text, paste):
    (clean,), (pasted,) = report_on(text).findings, report_on(paste(text)).findings
    assert clean.code != "build-failure" and (pasted.code, pasted.summary) == (clean.code, clean.summary)


@pytest.mark.parametrize("text", ["my job just hangs\n", "[3/9] Building a.o\nThe widget could not be frobbed\n"])
def test_what_is_not_recognised_is_not_called_healthy(text):
    result = cli("explain", "-", stdin=text)
    assert result.returncode == 1 and "cannot say what failed" in result.stdout and "no failure" not in result.stdout


def test_the_same_header_gets_the_fix_of_its_context():
    line = "a.c:1:10: fatal error: cuda.h: No such file or directory\n"
    (build,), (triton,) = report_on(line).findings, report_on(line.replace("a.c", "/tmp/x/cuda_utils.c")).findings
    assert (build.code, triton.code) == ("missing-dependency", "run-time-compiler")
    assert "Triton compiles at run time" in triton.summary and "Triton" not in build.message


def test_every_pattern_compiles_and_names_known_contexts():
    rows = [row for name in table("logs/structure")["files"] for row in table(f"logs/{name}")["pattern"]]
    assert all(re.compile(row["match"]) and set(row.get("during", ())) <= set(table("contexts")) for row in rows)


def test_a_line_of_source_in_a_traceback_is_not_the_message(lab):
    code = "def check(found):\n    assert found > 1, f'MMCV=={found} is used but incompatible.'\ncheck(1)"
    (finding,) = report_on(run(sys.executable, write(lab.home / "a.py", code)).stderr).findings
    assert finding.summary.startswith("MMCV==1 ")


@pytest.mark.parametrize(
    ("text", "code", "word"),
    [
        ("Using /h/torch_extensions/py311_cpu as PyTorch extensions root...\n", "run-time-compiler", "lock"),
        ("OSError: [Errno 28] Ei tilaa laitteella\n", "disk-full", "TMPDIR"),
        ("running build_ext\nRuntimeError: No CUDA GPUs are available\n", "cuda-arch", "TORCH_CUDA_ARCH_LIST"),
        ("RuntimeError: No CUDA GPUs are available\n", "job-environment", "--gpus"),
        (
            "n1:7:7 [0] NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory\n",
            "job-environment",
            "ulimit -l",
        ),
        ("n1:7:7 [0] NCCL WARN Bootstrap : no socket interface found\n", "job-environment", "NCCL_SOCKET_IFNAME"),
        ("slurmstepd: error: execve(): torchrun: No such file or directory\n", "missing-dependency", "distributed.run"),
        ("ImportError: /x/_C.so: undefined symbol: **_ZN3c104goneEv**\n", "abi-mismatch", "rebuild"),
        ("RuntimeError: miopenStatusInternalError\n", "job-environment", "MIOPEN_USER_DB_PATH"),
        (
            "RuntimeError: decode_png: torchvision not compiled with libPNG support\n",
            "missing-feature",
            "TORCHVISION_INCLUDE",
        ),
        ("ModuleNotFoundError: No module named 'torch._six'\n", "version-conflict", "1.13"),
    ],
)
def test_kinds_that_need_a_gpu_a_network_or_another_release(text, code, word):
    (finding,) = report_on(text).findings
    assert finding.code == code and word in finding.fix


def test_a_file_that_hides_a_module(lab):
    write(lab.home / "random.py", "")
    (finding,) = report_on(run(sys.executable, "-c", "import tempfile", cwd=lab.home).stderr).findings
    assert finding.summary == f"{lab.home}/random.py hides the real module random"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_no_stage_of_a_healthy_build_gives_an_error(lab, generator):
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(p C)", "add_library(error error.c)", "enable_testing()"]
    write(lab.home / "CMakeLists.txt", "\n".join([*lines, "add_test(NAME t COMMAND true)", "install(TARGETS error)"]))
    write(lab.home / "error.c", "void f(void) { int error; }")
    for stage in ("cmake -B b", "cmake --build b", "ctest --test-dir b", "cmake --install b --prefix out"):
        result = run("sh", "-c", f"{stage} 2>&1", cwd=lab.home, CMAKE_GENERATOR=generator, CFLAGS="-Wall")
        assert result.returncode == 0 and report_on(result.stdout).findings == []


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the options are foreign to x86")
@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("-mvsx", "-mvsx is for POWER"),
        ("-mtune=power10", "power10 is for POWER"),
        ("-march=armv8.2-a", "armv8.2-a is for Arm"),
        ("-include arm_neon.h", "arm_neon.h is for Arm"),
        ("-mavx9000", "the compiler does not know -mavx9000"),
    ],
)
def test_what_belongs_to_another_processor(lab, option, words):
    source = write(lab.home / "src/a.c", "")
    command = f"gcc {option} -fsyntax-only {source}"
    (finding,) = report_on(run("sh", "-xc", command).stderr).findings
    assert words in finding.summary and ("use a newer compiler" in finding.fix) == ("does not know" in words)


def test_an_option_of_x86_on_another_processor():
    error = "gcc: error: unrecognized command-line option '-mavx512fp16'\n"
    assert "for x86" in report_on(f"gcc -I/usr/include/aarch64-linux-gnu -c a.c\n{error}").findings[0].summary
    assert not report_on(error).findings[0].extra["certain"]


def test_a_header_that_the_build_generates_too_late(lab):
    rules = (
        f"rule cc\n  command = gcc -I{lab.home}/made -c $in -o $out\nbuild a.o: cc {lab.home}/a.c\n"
        "rule make\n  command = touch $out\n  description = Making its headers\nbuild made/nccl.h: make\n"
    )
    write(lab.home / "build.ninja", rules)
    write(lab.home / "a.c", "#include <nccl.h>\n")
    log = run("ninja", "a.o", cwd=lab.home).stdout
    (unsure,) = report_on(log).findings
    assert unsure.code == "missing-dependency" and not unsure.extra["certain"]
    for sign in (log.replace("/made", "/build/nccl/include"), "Generating nccl.h.in > /b/include/nccl.h\n" + log):
        assert "the build itself generates nccl.h" in report_on(sign).findings[0].summary
    assert run("ninja", "made/nccl.h", cwd=lab.home).returncode == 0
    (finding,) = report_on(log).findings
    assert "the build itself generates nccl.h" in finding.summary and "install" not in finding.fix
    assert run("ninja", cwd=lab.home).returncode == 0
