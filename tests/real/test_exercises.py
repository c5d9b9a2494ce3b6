"""Set-ups in which `import torch` works and a first use fails. `verify` names each cause, and its fix mends it."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig

import pytest

import provision
from exercising import FOREIGN, NATIVE, settings_with, statuses_of, verified
from lab import cli, run, write
from torchhooks.auditing.request import Request
from torchhooks.diagnose.verify.installed import verify_installation
from torchhooks.findings.recipe import Recipe
from torchhooks.knowledge import table
from torchhooks.settings.layers import Settings

LOADS = """from torch.utils.cpp_extension import load
open("a.cpp", "w").close()
load("mine", ["a.cpp"], is_python_module=False)"""


def only(*names):
    others = {name for rows in table("exercises").values() for name, row in rows.items() if "only_if_used" not in row}
    return [f"--skip={name}" for name in sorted(others - set(names))]


class Job:
    """A shell script runs before `verify`, in a mount namespace of its own."""

    def __init__(self, home, python):
        self.home, self.python = home, python
        self.variables = {"HOME": home / "home", "XDG_CACHE_HOME": "", "TMPDIR": "/tmp"}
        self.variables["HOME"].mkdir()

    def verify(self, script, *arguments):
        command = shlex.join(map(str, [sys.executable, "-m", "torchhooks", "verify", "--format=json", *arguments]))
        namespace = ["unshare", "-rm"] * ("mount" in script)
        if namespace and run(*namespace, "mount", "-t", "tmpfs", "none", self.home).returncode:
            pytest.skip("this machine allows no mount namespace")
        whole = f"set -e\n{script}\n{command} --python {self.python}"
        result = run(*namespace, "bash", "-c", whole, cwd=self.home, **self.variables)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def fails_until_mended(self, script, arguments, code, words, mend=None):
        """Without `mend`, the fix's own command is pasted."""
        (finding,) = self.verify(script, *arguments)["findings"]
        assert (finding["severity"], finding["code"]) == ("error", code), finding
        assert all(word in finding["message"] + finding["fix"] for word in words), finding
        mend = mend or re.search(r"`(.+?)`", finding["fix"])[1]
        mended = self.verify(f"{script}\n{mend}", *arguments)
        assert not mended["findings"] and "ok" in statuses_of(mended).values(), mended


@pytest.fixture
def job(lab):
    return Job(lab.home, provision.cuda_torch() / "bin/python")


@pytest.fixture
def older_job(lab):
    return Job(lab.home, provision.torch_2_6())


def packages():
    return provision.site_packages(provision.cuda_torch())


def test_a_healthy_stack_passes_everything_and_leaves_nothing(job):
    (job.home / "t").mkdir()
    report = job.verify("export TMPDIR=$PWD/t", "--cuda-cc", "8.0,9.0,10.0")
    assert not report["findings"] and set(statuses_of(report).values()) == {"ok"} and len(report["exercises"]) >= 15
    assert sorted(path.name for path in job.home.rglob("*")) == ["home", "t"]


def test_an_attention_back_end_is_really_used_or_else_skipped(lab):
    code = table("exercises")["torch"]["attention-flash"]["code"]
    spoil = "import torch.nn.functional as f\nplain = f.scaled_dot_product_attention\n"
    spoil += "f.scaled_dot_product_attention = lambda *inputs: plain(*inputs) + (inputs[0].dtype == torch.bfloat16)\n"
    own = {"absent": f"back_end = 'CUDNN_ATTENTION'\n{code}", "wrong": f"back_end = 'FLASH_ATTENTION'\n{spoil}{code}"}
    config = settings_with(lab.home, "", "torch", **own)
    report = verified(
        "torch", "--python", provision.torch_2_6(), "--config", config, *only("attention-flash", "bfloat16")
    )
    assert statuses_of(report) == {"bfloat16": "ok", "attention-flash": "ok", "absent": "skipped", "wrong": "failed"}


def test_an_old_torch_with_its_extensions(lab):
    report = verified("--python", provision.debian_torch_python() / "bin/python", "--skip", "compile-*")
    assert (
        not report["findings"] and statuses_of(report)["lstm"] == "ok" and statuses_of(report)["compile"] == "skipped"
    )


def test_a_compiler_that_is_gone(job):
    job.fails_until_mended("export CXX=/gone/bin/g++", ["torch", *only("compile")], "run-time-compiler", ["CXX"])


def test_no_python_headers(job):
    include = sysconfig.get_path("include")
    shutil.copytree(include, job.home / "python/include")
    script = f"mount -t tmpfs none {include}; export EBROOTPYTHON=$PWD/python"
    job.fails_until_mended(script, ["torch", *only("compile-extension")], "run-time-compiler", ["Python.h"])


def test_a_temporary_directory_that_is_noexec(job):
    script = "mkdir -p t; mount -t tmpfs -o noexec none t; export TMPDIR=$PWD/t"
    words = ["noexec", "TMPDIR", "TORCHINDUCTOR_CACHE_DIR"]
    job.fails_until_mended(script, ["torch", *only("compile")], "job-environment", words, "export TMPDIR=/tmp")


def test_no_ninja(job):
    for name in ("bash", "c++", "g++", "as", "ld", "which", "sh"):
        write(job.home / "bin/.keep", "").with_name(name).symlink_to(shutil.which(name))
    write(job.home / "Ninja/bin/.keep", "").with_name("ninja").symlink_to(shutil.which("ninja"))
    script = "export PATH=$PWD/bin EBROOTNINJA=$PWD/Ninja"
    job.fails_until_mended(script, ["torch", *only("compile-extension")], "run-time-compiler", ["ninja"])


def test_a_read_only_home(job):
    script, words = "mount -t tmpfs -o ro none $HOME", ["Read-only", "TORCH_EXTENSIONS_DIR"]
    mend = "export TORCH_EXTENSIONS_DIR=$PWD/extensions"
    job.fails_until_mended(script, ["torch", *only("compile-extension")], "job-environment", words, mend)


@pytest.mark.parametrize("left_by", ["a killed build", "a newer torch"])
def test_a_lock_that_was_left(older_job, left_by):
    job, cache = older_job, older_job.home / "extensions"
    variables = {**job.variables, "TORCH_EXTENSIONS_DIR": cache, "cwd": job.home}
    if left_by == "a killed build":
        kills = LOADS.replace(
            "open(", "import os, torch.utils.cpp_extension as c\nc.verify_ninja_availability = os.abort\nopen("
        )
        assert run(job.python, "-c", kills, **variables).returncode
    else:
        assert run(provision.cuda_torch() / "bin/python", "-c", LOADS, **variables).returncode == 0
    assert (cache / "mine/lock").exists()
    script, arguments = f"export TORCH_EXTENSIONS_DIR={cache}", ["torch", *only("compile-extension")]
    job.fails_until_mended(script, arguments, "run-time-compiler", ["mine", "hang"])
    assert run(job.python, "-c", LOADS, **variables).returncode == 0


def test_no_libjpeg(job):
    for name in ("torchvision", "torchvision.libs"):
        shutil.copytree(packages() / name, job.home / "site" / name)
    (library,) = (job.home / "site/torchvision.libs").glob("libjpeg*")
    library.rename(write(job.home / "jpeg/.keep", "").with_name(library.name))
    mend = "export LD_LIBRARY_PATH=$PWD/jpeg"
    job.fails_until_mended("export PYTHONPATH=$PWD/site", ["torchvision"], "missing-library", ["libjpeg"], mend)


def test_an_instruction_that_the_node_lacks(lab, older_job):
    for name, code in (("site/fastop/libop.so", FOREIGN), ("rebuilt.so", NATIVE)):
        lab.library(name, code)
    write(lab.home / "site/fastop/__init__.py", "import ctypes, torch\nop = ctypes.CDLL(__path__[0] + '/libop.so')")
    config = settings_with(lab.home, twice="import fastop\ncheck(torch.tensor(fastop.op.twice(2)), 4)")
    arguments, mend = ["fastop", "--config", config], "cp rebuilt.so site/fastop/libop.so"
    older_job.fails_until_mended("export PYTHONPATH=$PWD/site", arguments, "crash", ["SIGILL", "rebuild"], mend)


def test_an_interface_that_does_not_exist(job):
    script, mend = "export GLOO_SOCKET_IFNAME=nonesuch0", "export GLOO_SOCKET_IFNAME=lo"
    job.fails_until_mended(script, ["torch", *only("collective")], "job-environment", ["GLOO_SOCKET_IFNAME"], mend)


def test_too_little_shared_memory(job):
    script, mend = "mount -t tmpfs -o size=1m none /dev/shm", "mount -t tmpfs -o size=1g none /dev/shm"
    job.fails_until_mended(script, ["torch", *only("dataloader")], "job-environment", ["/dev/shm", "of 1 MB"], mend)


def test_no_ptxas(job):
    script = f"mount -t tmpfs none {packages()}/triton/backends/nvidia/bin; export CUDA_HOME={provision.cuda_toolkit()}"
    job.fails_until_mended(script, ["torch", *only("compile-triton")], "run-time-compiler", ["TRITON_PTXAS_PATH"])


@pytest.mark.parametrize("is_broken", [False, True])
def test_two_ranks_under_torchrun_give_one_report(lab, is_broken):
    python = provision.torch_2_6()
    spoil = '[ "$RANK" = 0 ] || export GLOO_SOCKET_IFNAME=nonesuch0\n' * is_broken
    command = [
        sys.executable,
        "-m",
        "torchhooks",
        "verify",
        "--python",
        str(python),
        "--skip=compile*",
        "--format=json",
    ]
    script = write(lab.home / "rank.sh", f"{spoil}exec {shlex.join(command)}")
    launcher = [python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    result = run(*launcher, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--no-python", "bash", script)
    report = json.loads(result.stdout)
    assert bool(result.returncode) == is_broken and [each["rank"] for each in report["ranks"]] == [0, 1]
    assert [(each["code"], each["ranks"]) for each in report["findings"]] == [("job-environment", [1])] * is_broken
    assert statuses_of(report).get("collective-across-ranks") == (None if is_broken else "ok")
    assert any("GLOO_SOCKET_IFNAME is nonesuch0" in note for note in report["notes"]) == is_broken


def test_a_dependency_that_the_build_does_not_use():
    python = provision.torch_2_6()
    shipped = {name: {"package": "torch", "code": "pass"} for name in table("exercises")["torch"] if "compile" in name}
    settings = Settings(exercises=shipped, recipe=Recipe(dependency_names=("NCCL", "OpenBLAS")))
    faults, _ = verify_installation(Request([str(python.parent.parent)], dict(os.environ), settings, str(python)))
    assert [(each.code, each.cause.dependency, each.is_failure) for each in faults] == [
        ("missing-feature", "NCCL", False)
    ]


def test_the_doctor_names_a_stub_driver_and_points_to_verify(lab):
    stub = lab.library("cuda/lib64/stubs/libcuda.so.1")
    result = cli("doctor", "torch", "--python", provision.cuda_torch() / "bin/python", LD_LIBRARY_PATH=stub.parent)
    assert "[cuda-stub]" in result.stdout and (result.returncode or "torchhooks verify" in result.stdout)
