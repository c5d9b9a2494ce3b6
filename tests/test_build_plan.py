"""What the plan leaves alone, and what it only warns about: opt-outs, downloads, pins and packages' own GPUs."""

import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import provision
from lab import cli, write
from torchhooks import UsageError
from torchhooks.building.cuda.plan import plan_cuda
from torchhooks.building.description import Build
from torchhooks.building.early_checks.pins import check_pins
from torchhooks.building.kernel_detection import always_compiles, has_chosen_parts
from torchhooks.building.plan import prepare
from torchhooks.building.rocm import plan_rocm
from torchhooks.gpu.cuda.capability import parse_capabilities
from torchhooks.gpu.rocm.target import parse_targets
from torchhooks.gpu.sources import Survey, survey
from torchhooks.settings.layers import Settings, load_build_settings

KERNELS = "setup(ext_modules=[CUDAExtension('k', ['k.cu'])])"


def build_of(setup=KERNELS, gpus="8.0,9.0", sources=("k.cu",), name="ext", version="1.0", **changes):
    facts = {"cuda_version": "12.8", "cuda_home": "/no/toolkit", "torch_version": "2.7.1", "environment": {}}
    found = Survey(sources, {"setup.py": setup})
    facts.update(gpus=parse_capabilities(gpus), wants_cuda=True, survey=found)
    return Build(name, version, "easybuild", **{**facts, **changes})


def test_only_a_source_that_may_compile_kernels_gets_variables():
    assert plan_cuda(build_of("setup()", sources=())).variables == {}
    assert plan_cuda(build_of("CUDAExtension('k', ['third_party/k.cu'])", sources=())).variables["FORCE_CUDA"] == "1"


@pytest.mark.parametrize("own", [{"PYTORCH3D_FORCE_NO_CUDA": "1"}, {"X_SKIP_CUDA_BUILD": "TRUE"}, {"WITH_CUDA": "OFF"}])
def test_a_packages_own_opt_out_is_respected(own):
    assert plan_cuda(build_of(own=own)).variables == {}
    assert plan_cuda(build_of(environment=own)).variables, "the variable of some other module"
    assert plan_cuda(build_of(f"{KERNELS}; getenv{tuple(own)}", environment=own)).variables == {}


@pytest.mark.parametrize(
    ("changes", "has_chosen"),
    [
        ({"own": {"DS_BUILD_AIO": "1"}}, True),
        ({"own": {"BUILD_KERNELS": "0"}}, True),
        ({"options": "-DWITH_CUDA:BOOL=OFF"}, True),
        ({"own": {"FORCE_CUDA": "1", "MAX_JOBS": "1"}}, False),
        ({"environment": {"USE_OTHER": "0"}}, False),
    ],
)
def test_whether_the_recipe_has_chosen_what_to_build(changes, has_chosen):
    assert has_chosen_parts(build_of(**changes)) == has_chosen


@pytest.mark.parametrize(
    ("setup", "always"),
    [
        (KERNELS, True),
        (f"if gpu:\n    {KERNELS}", False),
        ("setup(ext_modules=[CUDAExtension()] if gpu else [])", False),
        ("kernels = CUDAExtension()", False),
        ("k = CUDAExtension()\nif __name__ == '__main__':\n    setup(ext_modules=[k])", True),
        ("k = [CUDAExtension()]\nif cpu:\n    k = []\nsetup(ext_modules=k)", False),
        ("print 'old'", False),
    ],
)
def test_whether_kernels_are_always_compiled(setup, always):
    assert always_compiles(build_of(setup)) == always


def test_a_list_is_judged_by_the_tool_that_reads_it():
    build = build_of(gpus="10.0", own={"TORCH_CUDA_ARCH_LIST": "10.0f"}, cuda_version="13.0", torch_version="2.9")
    assert [fault.code for fault in plan_cuda(build).faults] == ["cuda-arch"]
    with_cmake = Survey(["k.cu"], {"CMakeLists.txt": "find_package(Torch REQUIRED)"})
    assert plan_cuda(replace(build, survey=with_cmake)).faults == []


def test_flash_attention_gets_the_gpus_that_it_can_serve():
    plan = plan_cuda(build_of(gpus="7.5,8.0,12.0", name="flash_attn", version="2.7.4", torch_version="2.6"))
    assert plan.variables["FLASH_ATTN_CUDA_ARCHS"] == "80;120" and not plan.pending
    assert [fault.facts["unserved"] for fault in plan.faults] == [["7.5"]]


@pytest.mark.parametrize(("version", "known"), [("2.7.4.post1", "gfx942"), ("2.8.3", "gfx942;gfx950")])
def test_flash_attention_gets_the_amd_gpus_that_its_release_knows(version, known):
    build = replace(build_of(name="flash-attn", version=version), wants_rocm=True, wants_cuda=None)
    assert plan_rocm(replace(build, gpus=parse_targets("gfx942,gfx950"))).variables["GPU_ARCHS"] == known


def test_amd_packages_get_only_names_that_they_accept():
    build = replace(build_of(), gpus=parse_targets("gfx908,gfx90a:xnack-"), wants_rocm=True, wants_cuda=None)
    assert plan_rocm(replace(build, name="flash-attn")).variables["GPU_ARCHS"] == "gfx90a"
    assert plan_rocm(replace(build, name="vllm")).variables["PYTORCH_ROCM_ARCH"] == "gfx908;gfx90a"


@pytest.mark.parametrize("cuda", ["10.2", "11.0", "11.7", "12.8", "13.0"])
@pytest.mark.parametrize("torch", ["1.13.1", "2.1.2", "2.9"])
@pytest.mark.parametrize(("gpus", "own"), [("", ""), ("8.0,9.0", "8.0;9.0"), ("3.0", "3.0")])
def test_the_gpus_in_a_fix_are_never_refused(cuda, torch, gpus, own):
    def faults(gpus, own):
        own = {"TORCH_CUDA_ARCH_LIST": own} if own else {}
        return plan_cuda(build_of(gpus=gpus, name="PyTorch", version=torch, cuda_version=cuda, own=own)).faults

    offered = [
        each.capabilities for fault in faults(gpus, own) for each in fault.remedies if hasattr(each, "capabilities")
    ]
    assert offered or own or shutil.which("nvidia-smi")
    for capabilities in offered:
        assert not any(fault.is_failure for fault in faults(capabilities, ";".join(capabilities)))


def test_a_gpu_that_torch_has_renamed_is_not_sent_to_a_newer_torch():
    said = cli("cuda-arch", "--cc", "10.1", "--cuda", "12.8", "--torch", "2.9").stderr
    assert "use CUDA 13.0 or later" in said and "newer torch" not in said


@pytest.mark.parametrize(
    ("gcc", "cuda", "warns"), [("13.2.0", "12.1", True), ("13.2.0", "12.4", False), ("17", "14", False)]
)
def test_the_host_compiler_is_checked_by_the_table_without_nvcc(gcc, cuda, warns):
    plan = plan_cuda(build_of(gcc_version=gcc, cuda_version=cuda))
    assert [fault.code for fault in plan.faults] == ["toolchain-too-old"] * warns and not plan.pending


@pytest.mark.parametrize(
    ("files", "warns"),
    [
        ({"PKG-INFO": "Name: p\nRequires-Dist: torch<2.4,>=2.0\n"}, True),
        ({"PKG-INFO": "Name: p\nRequires-Dist: torch==2.7.*\nRequires-Dist: torch<2; extra == 'old'\n"}, False),
        ({"PKG-INFO": "Name: p\n", "p.egg-info/requires.txt": "torch==2.1.2\n\n[old]\ntorch<1\n"}, True),
        ({"pyproject.toml": "[project]\ndependencies = ['torch == 2.1.2']"}, True),
        ({"PKG-INFO": "Name: p\nRequires-Dist: torch==2.1.2\n", "requirements.txt": "torch\n"}, False),  # patched
        ({"pyproject.toml": "[project"}, False),
    ],
)
def test_pins_on_torch(tmp_path, files, warns):
    for name, text in files.items():
        write(tmp_path / "p-1" / name, text)
    for source in (tmp_path / "p-1", shutil.make_archive(str(tmp_path / "p-1"), "gztar", tmp_path, "p-1")):
        faults = check_pins(build_of(survey=survey(str(source)), torch_version="2.7.1a0+git1"))
        assert [fault.code for fault in faults] == ["version-conflict"] * warns


DOWNLOADING = """import os, urllib.request
if os.getenv("P_FORCE_BUILD") != "TRUE":
    urllib.request.urlretrieve({url!r}, "p.whl")
"""


def test_a_download_is_foreseen_and_not_forbidden():
    build = build_of(DOWNLOADING + KERNELS, name="mamba_ssm")
    plan = prepare(build, Settings())
    assert not any("FORCE_BUILD" in name for name in plan.variables)
    assert [tuple(fault.remedies[0]) for fault in plan.warnings] == [("P_FORCE_BUILD", "TRUE")]
    assert prepare(replace(build, own={"P_FORCE_BUILD": "TRUE"}), Settings()).warnings == []


def test_a_wheel_that_was_really_fetched_is_named(tmp_path):
    write(tmp_path / "served/p.whl", "")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/p.whl"
        source = write(tmp_path / "p/setup.py", DOWNLOADING.format(url=url)).parent
        command = [
            "run",
            "--report",
            tmp_path / "report.json",
            "--",
            provision.plain_python() / "bin/python",
            "setup.py",
        ]
        result = cli(*command, cwd=source, no_proxy="127.0.0.1")
        server.shutdown()
    (finding,) = json.loads((tmp_path / "report.json").read_text())["findings"]
    assert result.returncode == 0 and f"has downloaded {url}" in finding["message"]
    assert (finding["severity"], finding["fix"]) == ("warning", "set P_FORCE_BUILD=TRUE for the build")


ROWS = """cuda_cc = "7.5,8.0"
[[package]]
name = ["flash-*", "xformers"]
versions = ">=2"
cuda_cc = "8.0"
checks = { trial = false }
waive = [{ code = "crash", reason = "it needs a GPU" }]
"""


@pytest.mark.parametrize(("name", "version", "applies"), [("py-flash_attn", "2.6", True), ("xformers", "0.1", False)])
def test_a_package_table_applies_to_its_package_alone(tmp_path, name, version, applies):
    site = load_build_settings(str(write(tmp_path / "site.toml", ROWS)))
    own = site.with_rows_for(name, version).for_package(name, version)
    assert (not own.check("trial"), bool(own.waivers), len(own.gpus) == 1) == (applies,) * 3
    assert own.with_default_gpus("9.0", None).gpus == parse_capabilities("8.0" if applies else "9.0")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[package]\nname = 'a'", "two brackets"),
        ("[[package]]\ncuda_cc = '8.0'", "package 1 needs a name"),
        ("[[package]]\nname = 'a'\ncuda_cc = 'eight'", "package 1: 'eight' is not"),
        ("[[package]]\nname = 'a'\nmode = 'wran'", "did you mean 'warn'"),
        ("[[package]]\nname = 'a'\nversions = '>>1'", "the versions of package 1"),
        ("[[package]]\nname = 'a'\nscope = {}", "it belongs at the top"),
    ],
)
def test_a_bad_package_table_is_refused_when_the_file_is_read(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        load_build_settings(str(write(tmp_path / "site.toml", text)))
