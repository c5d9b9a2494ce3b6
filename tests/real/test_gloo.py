"""PyTorch 2.6.0's real FindGloo.cmake and gloo block, with Debian's libgloo and a stand-in libgloo_cuda."""

import re

import pytest

import provision
from cmake_project import Project
from lab import run, write

TARGETS = """
add_library(torch_cpu SHARED ops.cpp)
target_link_libraries(torch_cpu PRIVATE ${Caffe2_DEPENDENCY_LIBS})
add_library(torch_cuda SHARED cuda.cpp)
target_link_libraries(torch_cuda PRIVATE ${Caffe2_CUDA_DEPENDENCY_LIBS} PUBLIC torch_cpu)
add_executable(torch_shm_manager main.cpp)
target_link_libraries(torch_shm_manager torch_cuda torch_cpu)
"""
BARRIER = "#include <gloo/barrier.h>\nvoid {}(gloo::BarrierOptions& options) {{ gloo::barrier(options); }}\n"


@pytest.fixture(params=["static", "shared"])
def project(request, lab):
    pytorch = provision.debian_source("pytorch", "trixie")
    block = re.search(r"^if\(USE_GLOO\).*?^endif\(\)", (pytorch / "cmake/Dependencies.cmake").read_text(), re.M | re.S)[
        0
    ]
    switches = "".join(f"set({name} ON)\n" for name in ("USE_GLOO", "USE_SYSTEM_GLOO", "USE_CUDA"))
    body = f"set(CMAKE_MODULE_PATH {pytorch}/cmake/Modules)\n{switches}{block}{TARGETS}"
    code = BARRIER.format("in_gloo_cuda") + "namespace gloo { void cudaAllreduce() {} }"
    (lab.archive if request.param == "static" else lab.library)(
        f"gloo/lib/libgloo_cuda.{'a' if request.param == 'static' else 'so'}", code, cxx=True
    )
    project = Project(
        lab.home / "project",
        body,
        BARRIER.format("on_cpu"),
        CMAKE_PREFIX_PATH=lab.home / "gloo",
        LIBRARY_PATH=lab.home / "gloo/lib",
        LD_LIBRARY_PATH=lab.home / "gloo/lib",
    )
    write(
        project.home / "cuda.cpp", "namespace gloo { void cudaAllreduce(); }\nvoid on_gpu() { gloo::cudaAllreduce(); }"
    )
    write(project.home / "main.cpp", "void on_gpu();\nint main() { on_gpu(); }")
    return project


def test_it_fails_at_the_last_link_without_torchhooks(project):
    result = project.build_plainly()
    assert result.returncode != 0 and "undefined reference to `gloo::barrier" in result.stderr


def test_it_links_with_the_cure(lab, project):
    result = project.build()
    assert result.returncode == 0, result.stdout + result.stderr
    assert run(project.home / "build/torch_shm_manager", LD_BIND_NOW=1, **project.variables).returncode == 0
    assert "gloo_cuda" not in provision.call("readelf", "-d", project.home / "build/libtorch_cpu.so")
    assert lab.dlopen(project.home / "build/libtorch_cpu.so").returncode == 0


def test_it_is_stopped_at_configure_time_with_the_cure_off(project):
    result = project.settings("[cures]\ngloo = false").under_torchhooks("cmake", "-B", "build")
    assert (result.returncode, project.verdicts[:1]) == (
        1,
        [("error", "underlinked")],
    ) and "libgloo is never linked" in result.stderr
