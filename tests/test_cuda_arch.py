"""Planning and validating the architecture list."""

import os
import random
import shutil
import signal
import subprocess
from dataclasses import replace
from functools import partial

import pytest

import provision
from lab import cli, write
from torchhooks import UsageError
from torchhooks.building.cuda.plan import plan_cuda
from torchhooks.building.description import Build
from torchhooks.building.history import History
from torchhooks.building.session import Session
from torchhooks.findings.severity import Occasion
from torchhooks.gpu.cuda.capability import parse_capabilities
from torchhooks.gpu.sources import Survey, survey
from torchhooks.gpu.vendors import spell
from torchhooks.host.python.torch import Torch
from torchhooks.settings.layers import Settings


def cuda_arch(cc, cuda="12.4", torch="2.6"):
    return cli("cuda-arch", "--cc", cc, "--cuda", cuda, "--torch", torch)


@pytest.mark.parametrize(
    "typed", ["8.0,9.0", "90;80", "sm_80 sm_90", " 9.0 ,;8.0;8.0; ", "8.0;9.0+PTX", "8.0 9.0 +ptx"]
)
def test_what_people_type(typed):
    result = cuda_arch(typed)
    assert (result.stdout, result.stderr) == ("8.0;9.0+PTX\n", "")


@pytest.mark.parametrize(
    ("cc", "cuda", "torch", "planned", "warns"),
    [
        ("10.0,9.0a,12.0", "12.8", "2.7.1", "9.0a;10.0;12.0+PTX", False),
        ("9.0", "11.7", "2.1", "8.6+PTX", True),
        ("8.0,9.0", "12.1", "1.13.1", "8.0;8.6+PTX", True),
        ("10.0", "12.8", "2.5", "9.0+PTX", True),
        ("10.0f", "12.9", "2.9", "10.0+PTX", True),
        ("9.0a", "12.1", "2.1", "9.0+PTX", True),
        ("10.3", "12.8", "2.8", "10.0+PTX", True),
        ("8.0,13.0", "15.1", "3.2.0+cu151", "8.0;13.0+PTX", False),
    ],
)
def test_fallbacks(cc, cuda, torch, planned, warns):
    result = cuda_arch(cc, cuda, torch)
    assert (result.returncode, result.stdout.strip(), "warning[cuda-arch]" in result.stderr) == (0, planned, warns)


@pytest.mark.parametrize(("cc", "cuda"), [("7.0,8.0", "13.0"), ("3.5", "12.0"), ("7.0", "15.0")])
def test_a_dropped_gpu_is_refused_with_the_fix(cc, cuda):
    result = cuda_arch(cc, cuda, "2.9")
    assert (result.returncode, result.stdout) == (1, "") and "use CUDA older than" in result.stderr


@pytest.mark.parametrize(
    ("cc", "cuda"), [("8", "12.4"), ("8.0x", "12.4"), ("Ampere", "12.4"), ("8.00", "12.4"), ("8.0", "new")]
)
def test_malformed_input_is_named(cc, cuda):
    result = cuda_arch(cc, cuda)
    assert result.returncode == 2 and (repr(cc) in result.stderr or repr(cuda) in result.stderr)


def test_parsing_is_idempotent_or_a_clear_error():
    chance, parsed = random.Random(1), 0
    for _ in range(3000):
        text = "".join(
            chance.choices(["8", "10", ".", "0", "a", "sm_", "+PTX", ",", " ", "9.0", "86"], k=chance.randrange(5))
        )
        try:
            once = parse_capabilities(text)
        except UsageError:
            continue
        parsed += 1
        assert parse_capabilities(spell(once, ";")) == once
    assert parsed > 300


@pytest.fixture
def build(tmp_path):
    write(tmp_path / "torch/version.py", "__version__ = '2.6.0+cu124'\ncuda: Optional[str] = '12.4'\n")
    facts = {"torch": Torch(str(tmp_path / "torch")), "cuda_home": str(tmp_path), "cuda_version": "12.4.0"}
    return Build(
        "ext",
        "1",
        "easybuild",
        {},
        gpus=parse_capabilities("8.6,9.0"),
        wants_cuda=True,
        survey=Survey(["a.cu"]),
        **facts,
    )


def verdicts(build):
    return [(finding.severity_on(Occasion.BUILD), finding.code) for finding in plan_cuda(build).faults]


def test_a_package_with_variables_of_its_own(build):
    assert plan_cuda(replace(build, name="flash_attn", version="2.8.3")).variables["FLASH_ATTN_CUDA_ARCHS"] == "80;90"


def test_a_cpu_only_build_gets_nothing(build, tmp_path):
    assert plan_cuda(replace(build, own={"FORCE_CUDA": "0"})).variables == {}
    write(tmp_path / "torch/version.py", "__version__ = '2.6.0'\ncuda = None\n")
    assert plan_cuda(build).variables == {}


def test_another_major_version_refuses_only_device_sources(build):
    assert verdicts(replace(build, cuda_version="11.8")) == [("error", "cuda-version")]
    assert verdicts(replace(build, cuda_version="11.8", survey=Survey())) == []


@pytest.mark.parametrize(
    ("own", "severity"),
    [("8.0 9.0a", None), ("Ampere;Hopper", None), ("$LIST", None), ("8.0", "warning")]
    + [(bad, "error") for bad in ("8.0,9.0", "80", "8.0;9.0;", "10.0", "8.0+ptx")],
)
def test_a_recipes_own_list_is_kept_and_validated(build, own, severity):
    build = replace(build, own={"TORCH_CUDA_ARCH_LIST": own})
    assert verdicts(build) == ([(severity, "cuda-arch")] if severity else [])
    assert "TORCH_CUDA_ARCH_LIST" not in plan_cuda(build).variables


@pytest.mark.parametrize(("version", "accepted"), [("2.3.0", False), ("2.4.0", True)])
def test_pytorchs_own_list_goes_by_its_cmake(build, version, accepted):
    build = replace(build, name="PyTorch", version=version, own={"TORCH_CUDA_ARCH_LIST": "8.6;9.0a;"})
    assert (verdicts(build) == []) == accepted


@pytest.mark.parametrize(
    ("setup", "compiles"), [("setup(package_data={'': ['*.cu']})", False), ("CUDAExtension()", True)]
)
def test_device_sources_count_only_if_the_build_compiles_them(tmp_path, setup, compiles):
    write(tmp_path / "tests/test.cu", "")
    write(tmp_path / "setup.py", setup)
    assert survey(str(tmp_path)).device_sources == []
    write(tmp_path / "csrc/kernel.cu", "")
    assert bool(survey(str(tmp_path)).device_sources) == compiles


@pytest.mark.parametrize("version", ["9.2.88", "main"])
def test_a_recipes_version_outside_the_tables_is_not_refused(build, version):
    assert verdicts(replace(build, torch=None, torch_version="0.3.1", cuda_version=version)) == []


def planned(build, gpus, **changes):
    """With a toolkit and a torch that know every GPU here."""
    newest = {"torch": None, "torch_version": "2.9", "cuda_version": "13.0"}
    return plan_cuda(replace(build, gpus=parse_capabilities(gpus), **{**newest, **changes}))


def causes(plan):
    return [(fault.severity_on(Occasion.BUILD), type(fault.cause).__name__) for fault in plan.faults]


@pytest.mark.parametrize(
    ("version", "gpus", "archs", "warns"),
    [
        ("2.6.3", "8.6,9.0", None, False),
        ("2.6.3", "8.0,10.0", None, True),
        ("2.7.3", "8.9,10.3,12.0", "80;100;120", False),
        ("2.8.3", "8.0,11.0", "80", True),
        ("main", "8.0,11.0", "80;110", False),
    ],
)
def test_flash_attention_by_release(build, version, gpus, archs, warns):
    plan = planned(build, gpus, name="flash-attention", version=version)
    assert plan.variables.get("FLASH_ATTN_CUDA_ARCHS") == archs
    assert causes(plan) == ([("warning", "GpusLeftOut")] if warns else [])


def test_packages_with_switches_and_lists_of_their_own(build):
    assert planned(build, "9.0,10.0,10.3,12.1", name="TransformerEngine").variables["NVTE_CUDA_ARCHS"] == "90;100;120"
    harmonics = planned(build, "8.0", name="py-torch-harmonics").variables
    assert harmonics["FORCE_CUDA_EXTENSION"] == harmonics["TORCH_HARMONICS_BUILD_CUDA_EXTENSION"] == "1"
    assert planned(build, "8.0,9.0a", name="bitsandbytes").cmake_cache == {"COMPUTE_CAPABILITY": "80;90"}
    for name in ("xformers", "vllm"):
        assert planned(build, "8.0,9.0a", name=name).variables["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0a+PTX"


@pytest.mark.parametrize(
    ("version", "gpus", "expected"),
    [("0.16.3", "8.0,10.0", "8.0;9.0+PTX"), ("0.16.4", "8.0,10.0", "8.0;10.0+PTX"), ("0.19.5", "9.0a", "9.0+PTX")],
)
def test_deepspeed_gets_a_list_that_it_can_parse(build, version, gpus, expected):
    plan = planned(build, gpus, name="DeepSpeed", version=version, own={"DS_BUILD_OPS": "1"})
    assert plan.variables["TORCH_CUDA_ARCH_LIST"] == expected


@pytest.mark.parametrize(
    ("own", "compiles"),
    [
        ({}, False),
        ({"DS_BUILD_OPS": "0", "DS_BUILD_AIO": "1", "DS_BUILD_STRING": "+site"}, False),
        ({"DS_BUILD_FUSED_ADAM": "1"}, True),
    ],
)
def test_deepspeed_is_refused_only_if_it_compiles(build, own, compiles):
    plan = planned(build, "7.0", name="deepspeed", own=own)
    assert (causes(plan), list(plan.sources)) == (([("error", "GpuDropped")], ["a.cu"]) if compiles else ([], []))


@pytest.mark.parametrize(("setup", "compiles"), [("setup()", False), ("setup(ext_modules=ops())", True)])
def test_kernels_that_are_compiled_at_run_time(tmp_path, setup, compiles):
    write(tmp_path / "p-1/p/kernel.cu", "")
    write(tmp_path / "p-1/p/builder.py", "run(['nvcc', 'kernel.cu'])")
    write(tmp_path / "p-1/setup.py", setup)
    archives = [shutil.make_archive(str(tmp_path / "p-1"), kind, tmp_path, "p-1") for kind in ("gztar", "zip")]
    assert len(survey(str(tmp_path / "p-1"), *archives).device_sources) == (3 if compiles else 0)


def test_force_cuda_true_becomes_one_where_only_that_counts(build, tmp_path):
    spack = {"tool": "spack", "environment": {"FORCE_CUDA": "True"}, "source": str(tmp_path)}
    assert planned(build, "8.0", name="py-torchvision", **spack).variables["FORCE_CUDA"] == "1"
    assert "FORCE_CUDA" not in planned(build, "8.0", **spack).variables
    write(tmp_path / "setup.py", 'if os.getenv("FORCE_CUDA", "0") == "1": pass')
    assert planned(build, "8.0", survey=survey(str(tmp_path), "a.cu"), **spack).variables["FORCE_CUDA"] == "1"


@pytest.mark.parametrize(("cmake", "expected"), [("3.25.2", "90a-real;100"), ("4.*", "90a-real;100f")])
def test_cudaarchs_has_only_suffixes_that_this_cmake_accepts(build, cmake, expected):
    environment = {"PATH": str(provision.cmake_bin(cmake))}
    plan = planned(build, "9.0a,10.0f", name="torch", version="2.9", environment=environment)
    assert (plan.variables["CUDAARCHS"], plan.variables["TORCH_CUDA_ARCH_LIST"]) == (expected, "9.0a;10.0f+PTX")


@pytest.mark.parametrize(("cuda", "warnings"), [("13.0", [("warning", "OwnListTooShort")]), ("13.2", [])])
def test_the_jetson_rule_is_the_toolkits(build, cuda, warnings):
    assert causes(planned(build, "8.7", cuda_version=cuda, own={"TORCH_CUDA_ARCH_LIST": "8.0"})) == warnings


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("10.1", "11.0", True),
        ("11.0a", "10.1", True),
        ("10.0", "10.1", False),
        ("10.0f", "11.0", False),
        ("8.7", "8.9", False),
        ("8.6", "8.7", True),
    ],
)
def test_cubins_on_jetsons_with_a_late_toolkit(code, gpu, runs):
    assert parse_capabilities(code)[0].runs_on(parse_capabilities(gpu)[0], False, (13, 2)) == runs


@pytest.mark.parametrize(
    ("cc", "cuda", "torch", "built"), [("10.1", "13.0", "2.9", "11.0"), ("11.0", "12.8", "2.7", "10.1")]
)
def test_the_renamed_gpu(cc, cuda, torch, built):
    result = cuda_arch(cc, cuda, torch)
    assert result.stdout == f"{built}+PTX\n" and "10.1 became 11.0" in result.stderr


def test_a_long_list_may_overflow_a_link(build):
    seven = "7.0;7.5;8.0;8.6;9.0;10.0;12.0"
    assert cuda_arch(seven, "12.8", "2.7").stderr == ""
    result = cuda_arch(f"{seven};8.9", "12.8", "2.7")
    assert result.returncode == 0 and "warning[link-too-large]" in result.stderr and "8.6, 8.9 can" in result.stderr
    own = {"TORCH_CUDA_ARCH_LIST": f"{seven};8.9"}
    assert causes(planned(build, "8.0", cuda_version="12.8", own=own)) == [("warning", "ListTooLong")]


def test_ctrl_c_ends_the_helper_without_a_traceback(build):
    session = Session(build, Settings(), plan_cuda(build), History(), None)
    record = f"{session.folder}/lines.json"
    os.mkfifo(record)
    command = ["/bin/sh", f"{session.folder}/helper", "setup-py", record]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored
    helper = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True, preexec_fn=heed)
    with open(record, "w"):  # returns once the helper is at work
        os.killpg(helper.pid, signal.SIGINT)
        assert helper.communicate()[1] == b"" and helper.returncode != 0
    assert session.finish(succeeded=False) == ([], [])
