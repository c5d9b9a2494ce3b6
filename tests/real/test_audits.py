"""Real faults are found, and real healthy installations pass."""

import shutil

import pytest

import provision
from lab import audit, errors, only_error, run, runpath, verdicts
from provision import DEBIAN_TORCH, call
from torchhooks.auditing.auditor import find_faults
from torchhooks.auditing.request import Request
from torchhooks.settings.layers import Settings


def test_debians_libtorch_cpu_without_gloo(lab):
    original = (DEBIAN_TORCH / "lib/libtorch_cpu.so").resolve()
    broken = shutil.copy(original, lab.home)
    call("patchelf", "--remove-needed", "libgloo.so.0", broken)
    assert "gloo" in lab.dlopen(broken).stderr
    finding = only_error(audit(broken), "underlinked")
    assert len(finding.symbols) == 26 and "gloo" in finding.summary and "-lgloo" in finding.fix
    assert only_error(audit(lab.home), "underlinked").symbols == finding.symbols
    assert audit(original).findings == []


def test_cusparse_with_an_older_nvjitlink(lab):
    for requirement in ("nvidia-cusparse-cu12==12.3.1.170", "nvidia-nvjitlink-cu12==12.4.127"):
        call("cp", "-r", provision.wheel(requirement) / "nvidia", lab.home)
    old = provision.wheel("nvidia-nvjitlink-cu12==12.1.105") / "nvidia/nvjitlink/lib"
    cusparse = lab.home / "nvidia/cusparse/lib/libcusparse.so.12"
    assert "__nvJitLink" in lab.dlopen(cusparse, LD_LIBRARY_PATH=old).stderr
    for path in (cusparse, lab.home / "nvidia"):
        message = only_error(audit(path, {"LD_LIBRARY_PATH": old}), "shadowed-library").message
        assert all(text in message for text in (str(old), f"{lab.home}/nvidia/nvjitlink/lib", "LD_LIBRARY_PATH"))
    assert lab.dlopen(cusparse).returncode == 0 and audit(lab.home / "nvidia").ok


@pytest.mark.parametrize("name", ["cuda_torch", "large_packages", "debian"])
@pytest.mark.parametrize("names_python", [True, False])
def test_healthy_installations(name, names_python):
    tree = DEBIAN_TORCH if name == "debian" else getattr(provision, name)()
    python = "/usr/bin/python3" if name == "debian" else tree / "bin/python"
    report = audit(tree, python=python if names_python else None)
    assert errors(report) == [] and len(report.findings) <= 12 and report.checked > 10


def test_the_model_of_import_torch_equals_the_real_one():
    python, site = provision.cuda_torch() / "bin/python", provision.site_packages(provision.cuda_torch())
    maps = run(python, "-c", "import torch; print(open('/proc/self/maps').read())").stdout
    real = {word for word in maps.split() if word.startswith((f"{site}/torch/", f"{site}/nvidia/"))}
    process = find_faults(Request([], {}, Settings(), str(python))).installation.python_at(str(site)).after_torch
    modelled = {each.path for each in process.objects if each.path.startswith(str(site))}
    assert modelled == real and len(real) > 15


def test_two_real_openmp_runtimes(lab):
    module = lab.module("ext.so", "", "-lgomp", "-l:libomp.so.5")
    assert lab.imports(module) == "" and verdicts(audit(module)) == [("warning", "duplicate-runtime")]


@pytest.mark.parametrize(("flag", "codes"), [("execstack", ["executable-stack"]), ("noexecstack", [])])
def test_glibc_241_refuses_an_executable_stack(lab, flag, codes):
    root, library = provision.newer_glibc_root(), lab.library("libx.so", "", f"-Wl,-z,{flag}")
    loader = [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib/x86_64-linux-gnu"]
    assert run(*loader, lab.host(), library).returncode == len(codes)
    assert [finding.code for finding in errors(audit(library, root=root))] == codes


@pytest.mark.skipif(not shutil.which("micromamba"), reason="RHEL 8's loader comes from conda-forge")
def test_rhel_8s_loader_searches_glibc_hwcaps(lab):
    root = provision.rhel8_root()
    needed = lab.library(lab.home / "dep/glibc-hwcaps/x86-64-v2/libx.so", "", "-nostdlib")
    loader = root / "lib64/ld-linux-x86-64.so.2"
    program = lab.compile(
        "program", "void _start(void) {}", "-nostdlib", needed, runpath(lab.home / "dep"), f"-Wl,-I,{loader}"
    )
    assert str(needed) in call(loader, "--list", program) and audit(program).findings == []


def test_the_trial_of_the_healthy_torch_install():
    report = audit(provision.cuda_torch(), python=provision.cuda_torch() / "bin/python", confirm=True)
    assert errors(report) == [] and report.skipped == []
