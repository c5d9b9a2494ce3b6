"""The driver and PTX verdicts against a real older libcuda (550, CUDA 12.4) and a real older ptxas."""

import sys

import pytest

import provision
from lab import audit, environment, only_error, run, runpath, write
from provision import call
from torchhooks.diagnose.verify.device_code import device_code_faults
from torchhooks.diagnose.verify.running import Device, Stack
from torchhooks.settings.layers import Settings

INSUFFICIENT_DRIVER = 35
KERNEL = ".version {}\n.target sm_80\n.address_size 64\n.visible .entry kernel() {{ ret; }}\n"


@pytest.mark.parametrize("major", [12, 13])
def test_the_floor_agrees_with_a_real_libcuda(lab, major):
    older = provision.wheel("nvidia-cuda-runtime-cu12==12.4.127") / "nvidia/cuda_runtime"
    runtime = (older if major == 12 else provision.cuda_toolkit()) / f"lib/libcudart.so.{major}"
    libcuda = next(provision.libcuda_550().rglob("libcuda.so.550*"))
    (lab.home / "libcuda.so.1").symlink_to(libcuda)
    ask = f"from ctypes import *; print(CDLL({str(runtime)!r}).cudaGetDeviceCount(byref(c_int())))"
    is_too_old = int(run(sys.executable, "-c", ask, LD_LIBRARY_PATH=lab.home).stdout) == INSUFFICIENT_DRIVER
    module = lab.module("site/ext.so", "", runtime, runpath(runtime.parent))
    assert is_too_old == (major == 13)
    for report in (audit(module, driver=libcuda.name[11:]), audit(module, {"LD_LIBRARY_PATH": lab.home})):
        assert [each.code for each in report.findings] == ["driver-too-old"] * is_too_old


@pytest.mark.parametrize("isa", ["8.4", "8.5", "8.8"])
def test_ptx_agrees_with_a_real_ptxas(lab, isa):
    ptx, fatbin, library = write(lab.home / "k.ptx", KERNEL.format(isa)), lab.home / "k.fatbin", lab.library("libk.so")
    ptxas = provision.wheel("nvidia-cuda-nvcc-cu12==12.4.131") / "nvidia/cuda_nvcc/bin/ptxas"
    is_taken = run(ptxas, "-arch=sm_90", ptx, "-o", lab.home / "k.cubin").returncode == 0
    # The cubin is CUDA 12's, since one of CUDA 13 would need the newer driver by itself.
    call(ptxas, "-arch=sm_80", write(lab.home / "old.ptx", KERNEL.format("8.4")), "-o", lab.home / "old.cubin")
    images = [f"--image3=kind=elf,sm=80,file={lab.home}/old.cubin", f"--image3=kind=ptx,sm=80,file={ptx}"]
    call(provision.cuda_toolkit() / "bin/fatbinary", f"--create={fatbin}", "-64", "--compress=false", *images)
    call("objcopy", f"--add-section=.nv_fatbin={fatbin}", library)
    assert is_taken == (isa == "8.4") and audit(library, cuda_cc="8.0,9.0", driver="550.163.01").ok == is_taken
    assert audit(library, cuda_cc="8.0,8.6", driver="550.163.01").findings == []
    unnamed = audit(library, cuda_cc="9.0")
    assert unnamed.findings == [] and {"8.4": "550", "8.5": "555", "8.8": "575"}[isa] in unnamed.skipped[0]
    if not is_taken:
        assert f"only PTX {isa}" in only_error(audit(library, cuda_cc="9.0", driver="550"), "driver-too-old").summary


@pytest.mark.parametrize(("release", "serves"), [("13.0", False), ("13.2", True)])
def test_a_jetson_takes_other_cubins_from_cuda_13_2_on(lab, release, serves):
    nvcc = provision.wheel(f"nvidia-cuda-nvcc=={release}.*") / "nvidia/cu13/bin/nvcc"
    ptx, fatbin, library = (
        write(lab.home / "k.ptx", KERNEL.format("8.4")),
        lab.home / "k.fatbin",
        lab.library("libk.so"),
    )
    call(nvcc, "-fatbin", "-Xfatbin=-compress-all", "-gencode=arch=compute_80,code=sm_80", ptx, "-o", fatbin)
    call("objcopy", f"--add-section=.nv_fatbin={fatbin}", library)
    assert audit(library, cuda_cc="8.7").ok == serves


def test_verify_judges_against_a_visible_gpu_and_says_when_the_driver_gives_no_answer(lab):
    ptx, fatbin, library = (
        write(lab.home / "k.ptx", KERNEL.format("8.4")),
        lab.home / "k.fatbin",
        lab.library("p/libk.so"),
    )
    call(provision.cuda_toolkit() / "bin/nvcc", "-fatbin", "-gencode=arch=compute_80,code=sm_80", ptx, "-o", fatbin)
    call("objcopy", f"--add-section=.nv_fatbin={fatbin}", library)
    (lab.home / "libcuda.so.1").symlink_to(next(provision.libcuda_550().rglob("libcuda.so.550*")))
    variables = environment(LD_LIBRARY_PATH=lab.home, CUDA_VISIBLE_DEVICES="")
    stack = Stack(sys.executable, variables, Settings(), {"p": str(library.parent)})
    lacking, unasked = device_code_faults(stack, ["p"], [Device("cuda:0", "H100", "9.0")])
    assert lacking.code == "missing-device-code" and lacking.is_failure
    assert unasked.is_unchecked and "the driver does not start" in unasked.cause.what
