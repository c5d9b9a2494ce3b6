"""Real nvcc, cuobjdump and torch, with no GPU."""

import random
import re
import shutil
from collections import Counter

import pytest

import provision
from easybuild_site import HOOKS, assert_built, assert_stopped, easyconfig, make_site
from lab import audit, cli, only_error, run, verdicts, write
from provision import call
from small_site import EXAMPLES
from torchhooks.binary.elf.fatbin import read_containers
from torchhooks.binary.elf.source import Source
from torchhooks.gpu.cuda.toolkits import find_toolkit, installed_torch_accepts, toolkit_accepts, torch_accepts
from torchhooks.host.python.torch import Torch

KERNEL = "__global__ void kernel{}(float *x) {{ *x += 1; }}"


def by_cuobjdump(path):
    listed = run(provision.cuda_toolkit() / "bin/cuobjdump", "-all", "-lelf", "-lptx", path).stdout
    return Counter((kind, arch) for arch, kind in re.findall(r"sm_(\d+a?)f?\.(cubin|ptx)$", listed, re.M))


def by_torchhooks(path):
    with Source(str(path)) as source:
        images = [image for container in read_containers(source) for image in container.images]
    # cuobjdump's file names drop the f.
    return Counter((image.kind, f"{image.number}{image.suffix.strip('f')}") for image in images)


def device_library(lab, *sources, options=()):
    """Each source is a list of targets, such as "sm_80 compute_80"; with "empty" in it, it has no kernel."""
    objects = []
    for number, targets in enumerate(sources):
        flags = [
            f"-gencode=arch=compute_{each.split('_')[1]},code={each}" for each in targets.split() if each != "empty"
        ]
        source = write(lab.home / f"{number}.cu", "" if "empty" in targets else KERNEL.format(number))
        objects.append(source.with_suffix(".o"))
        call(
            provision.cuda_toolkit() / "bin/nvcc", "-c", "-Xcompiler=-fPIC", *flags, *options, source, "-o", objects[-1]
        )
    folder = provision.cuda_toolkit() / "lib"
    return lab.library("libkernels.so", "", *objects, f"-L{folder}", f"-Wl,-rpath,{folder}", "-lcudart", "-lstdc++")


@pytest.mark.parametrize(
    "options",
    [["-no-compress"], ["-Xfatbin=-compress-all"], ["-Xfatbin=-compress-all", "--compress-mode=speed"], ["-rdc=true"]],
)
def test_the_reader_agrees_with_cuobjdump_on_nvccs_output(lab, options):
    library = device_library(lab, "sm_80 sm_90a sm_100f compute_100f", "compute_75", options=options)
    assert by_torchhooks(library) == by_cuobjdump(library) and sum(by_torchhooks(library).values()) == 5
    with Source(str(library)) as source:
        assert "sm_100f" in map(str, read_containers(source)[0].images)


def test_the_reader_agrees_with_cuobjdump_on_all_of_torch():
    site, total = provision.site_packages(provision.cuda_torch()), 0
    for path in site.rglob("*.so*"):
        if path.is_file() and path.open("rb").read(4) == b"\x7fELF":
            assert by_torchhooks(path) == by_cuobjdump(path), path
            total += sum(by_torchhooks(path).values())
    assert total > 10_000


def test_the_torch_install_runs_on_80_and_90_but_not_70():
    assert audit(provision.cuda_torch(), cuda_cc="8.0,9.0").findings == []
    finding = only_error(audit(provision.cuda_torch(), cuda_cc="7.0"), "missing-device-code")
    assert any(path.endswith("libtorch_cuda.so") for path in finding.files)


@pytest.mark.parametrize(
    ("sources", "covered", "uncovered"),
    [
        (["sm_80"], "8.0,8.6", "7.5 8.7 9.0"),
        (["compute_80"], "8.0,8.7,12.0", "7.5"),
        (["sm_90a compute_90a"], "9.0", "8.0 10.0"),
        (["sm_100f"], "10.0,10.3", "10.1 12.0"),
        (["sm_80", "sm_90a"], "8.0", "9.0"),
        (["sm_90", "sm_75 sm_80 empty"], "9.0", "8.0"),
        (["sm_75 empty"], "7.0,9.0", ""),
    ],
)
def test_coverage(lab, sources, covered, uncovered):
    library = device_library(lab, *sources, options=["-Xfatbin=-compress-all"])
    assert audit(library, cuda_cc=covered).findings == []
    for gpu in uncovered.split():
        assert gpu in only_error(audit(library, cuda_cc=gpu), "missing-device-code").summary


@pytest.mark.parametrize(("lacking", "of", "severity"), [(1, 2, "warning"), (1, 5, "warning"), (4, 5, "error")])
def test_source_files_without_code_for_a_gpu(lab, lacking, of, severity):
    library = device_library(lab, *["sm_80"] * lacking, *["sm_80 sm_90"] * (of - lacking))
    assert verdicts(audit(library, cuda_cc="8.0,9.0")) == [(severity, "missing-device-code")]


@pytest.mark.parametrize(
    ("options", "runs"),
    [("-arch=sm_80", True), ("-gencode=arch=compute_80,code=sm_80", False)],
)
def test_separable_compilation(lab, options, runs):
    source, library = write(lab.home / "k.cu", KERNEL.format(0)), lab.home / "libk.so"
    command = [provision.cuda_toolkit() / "bin/nvcc", "-shared", "-Xcompiler=-fPIC", "-rdc=true", *options.split()]
    call(*command, source, "-o", library)
    assert audit(library, cuda_cc="9.0").ok == runs
    # That has nvcc's static runtime, which has the same floor as the shared one.
    assert [audit(library, driver=each).ok for each in ("550.163.01", "580.65.06")] == [False, True]


def test_a_damaged_fatbin(lab):
    library = device_library(lab, "sm_80 compute_80", options=["-Xfatbin=-compress-all"])
    data, chance = library.read_bytes(), random.Random(1)
    start = data.index(bytes.fromhex("50ed55ba"))
    library.write_bytes(data[: start + 8] + b"\xff" * 8 + data[start + 16 :])
    (finding,) = audit(library, cuda_cc="8.0").findings
    assert finding.code == "not-audited" and "fatbin is damaged" in finding.summary
    for _ in range(200):
        at = start + chance.randrange(200)
        library.write_bytes(data[:at] + chance.randbytes(2) + data[at + 2 :])
        assert {code for _, code in verdicts(audit(library, cuda_cc="7.5"))} <= {
            "not-audited",
            "missing-device-code",
        }


def test_the_tables_agree_with_the_installed_nvcc_and_torch():
    assert find_toolkit({}, str(provision.cuda_toolkit())).accepted.known == toolkit_accepts("13.0").known
    for folder in (provision.DEBIAN_TORCH, provision.site_packages(provision.cuda_torch()) / "torch"):
        torch = Torch(str(folder))
        assert installed_torch_accepts(torch).known == torch_accepts(torch.version).known


@pytest.mark.parametrize("oldest", [True, False])
def test_planned_lists_pass_torchs_own_parser(oldest):
    python = "/usr/bin/python3" if oldest else provision.cuda_torch() / "bin/python"
    wishes = ["80,90", "sm_90a", "7.5;10.0f", "8.7", "8.9+PTX 12.1a", "10.7", "9.0,9.0a"]
    lists = [cli("cuda-arch", "--cc", wish, "--cuda", "13.0", "--python", python).stdout.strip() for wish in wishes]
    code = f"""import os, torch.utils.cpp_extension as e
for os.environ["TORCH_CUDA_ARCH_LIST"] in {lists}: print(len(e._get_cuda_arch_flags()))"""
    assert all(lists) and len(call(python, "-c", code).split()) == len(lists)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="the fault needs a machine without a GPU")
def test_an_extension_in_a_bundle_is_built_for_the_planned_gpus(lab):
    site = make_site(lab.home / "site")
    for name, version, prefix in [
        ("Python", "3", provision.cuda_torch()),
        ("PyTorch", "2.14.1", lab.home / "none"),
        ("CUDA", "13.0", provision.cuda_toolkit()),
    ]:
        site.add_module(name, version, prefix)
    site.add_source(EXAMPLES / "cudaop")
    dependencies = [("Python", "3"), ("PyTorch", "2.14.1"), ("CUDA", "13.0")]
    recipe = easyconfig(site, "PythonBundle", "ops", dependencies=dependencies, exts_list=[("cudaop", "1.0")])
    assert_built(site.eb(recipe, "--cuda-compute-capabilities=8.0,9.0"))
    (library,) = site.home.glob("software/ops/1.0/lib/*/*/cudaop/_ops.so")
    assert not by_cuobjdump(library)
    options = {"cuda_cc": "8.0", "build_dir": EXAMPLES / "cudaop", "python": provision.cuda_torch() / "bin/python"}
    only_error(audit(site.home / "software/ops", **options), "cpu-only-build")
    assert_built(site.eb(recipe, HOOKS, "--rebuild", "--cuda-compute-capabilities=8.0,9.0"))
    assert set(by_cuobjdump(library)) == {("cubin", "80"), ("cubin", "90"), ("ptx", "90")}


def test_run_refuses_device_sources_for_a_dropped_gpu(tmp_path):
    python = provision.cuda_torch() / "bin/python"
    command = ["--", python, "-c", "import os; print(os.environ['TORCH_CUDA_ARCH_LIST'])"]
    options = {"cwd": EXAMPLES / "cudaop", "CUDA_HOME": provision.cuda_toolkit()}
    assert cli("run", "--cuda-cc", "9.0,8.0", *command, **options).stdout == "8.0;9.0+PTX\n"
    options["cwd"] = shutil.copytree(options["cwd"], tmp_path / "cudaop")
    refused = cli("run", "--cuda-cc", "7.0,8.0", "--", python, "setup.py", "build_ext", **options)
    assert refused.returncode == 1 and "error[cuda-arch]" in refused.stderr and not list(tmp_path.rglob("*.o"))


def test_files_that_easybuilds_cuda_check_ignores_are_left_alone(lab):
    site, library = make_site(lab.home / "site"), device_library(lab, "sm_80")
    site.add_module("PyTorch", "2.6.0", lab.home / "none")
    copy = {"postinstallcmds": [f"mkdir %(installdir)s/lib && cp {library} %(installdir)s/lib"]}
    options = [HOOKS, "--cuda-compute-capabilities=9.0", "--disable-rpath"]
    assert_stopped(site.eb(easyconfig(site, "Bundle", "b", **copy), *options), "missing-device-code")
    assert_built(
        site.eb(easyconfig(site, "Bundle", "b", **copy, cuda_sanity_ignore_files=["lib/libkernels.so"]), *options)
    )


@pytest.mark.parametrize(
    ("general", "special", "gpus", "has_error"),
    [
        (["sm_80 sm_90"], ["sm_90a", "sm_90a"], "8.0,9.0", False),
        (["sm_80 sm_90"], ["sm_90a"], "7.5", True),
        (["sm_80 sm_90"], ["sm_80"], "8.0,9.0", False),
        (["sm_80 sm_90"], ["sm_80", "sm_80"], "8.0,9.0", True),
        (["sm_80 sm_90"], ["sm_75"], "8.0,9.0", True),
    ],
)
def test_device_code_is_judged_by_package(lab, general, special, gpus, has_error):
    site = write(lab.home / "site-packages/p/__init__.py", "").parent.parent
    for name, sources in (("general", general), ("special", special)):
        device_library(lab, *sources).rename(site / f"p/lib{name}.so")
    assert audit(site, cuda_cc=gpus).ok != has_error
    (site / "p/libspecial.so").rename(write(site / "q/__init__.py", "").parent / "libspecial.so")
    assert not audit(site, cuda_cc=gpus).ok


def test_the_fix_names_what_ignored_the_capabilities(lab):
    library = device_library(lab, "sm_80")
    write(lab.home / "build/setup.py", "# -arch=sm_70\nflags = ['-gencode', 'arch=compute_80,code=sm_80']")
    fix = only_error(audit(library, cuda_cc="9.0", build_dir=lab.home / "build"), "missing-device-code").fix
    assert "setup.py:2 names its own" in fix and "--cuda-cc" not in fix


@pytest.mark.parametrize(
    ("name", "setting"),
    [("libnccl.so.2", "NVCC_GENCODE=-gencode=arch=compute_90,code=sm_90"), ("libmagma.so", "GPU_TARGET=sm_90")],
)
def test_a_library_with_its_own_gpu_setting_is_not_sent_to_torchs(lab, name, setting):
    library = device_library(lab, "sm_80").rename(lab.home / name)
    printed = cli("audit", library, "--cuda-cc", "9.0").stdout
    assert setting in printed and "TORCH_CUDA_ARCH_LIST" not in printed
