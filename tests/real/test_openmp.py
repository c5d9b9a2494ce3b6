"""PyTorch 2.6.0's real FindOpenMP.cmake with clang, where it takes GCC's runtime."""

import re
import shlex

import pytest

import provision
from cmake_project import Project
from lab import audit, only_error, run, write
from torchhooks.building.early_checks.links.rehearsal import MOST_SOURCES

PARALLEL = """
int threads() {
    int n = 0;
    #pragma omp parallel num_threads(3) reduction(+ : n)
    n += 1;
    return n;
}
"""
TARGETS = """
add_library(torch_cpu SHARED ops.cpp)
target_link_libraries(torch_cpu PRIVATE OpenMP::OpenMP_CXX ${CMAKE_SOURCE_DIR}/libdep.so)
file(GLOB many many/*.cpp)
add_library(torch SHARED ${many})
target_link_libraries(torch PUBLIC torch_cpu)
add_executable(torch_shm_manager main.cpp)
target_link_libraries(torch_shm_manager torch)
"""


def torch_project(lab, more="", compiler="clang++-19"):
    modules = provision.debian_source("pytorch", "trixie") / "cmake/Modules"
    body = f"set(CMAKE_MODULE_PATH {modules})\ninclude({modules}/FindOpenMP.cmake)\n{TARGETS}{more}"
    project = Project(lab.home / "project", body, PARALLEL, CXX=compiler)
    write(project.home / "main.cpp", "int threads();\nint main() { return threads() != 3; }")
    write(project.home / "many/0.cpp", "")
    write(project.home / "omp.h", 'extern "C" int omp_get_max_threads();')  # clang's own comes with its libomp
    project.variables["CPATH"] = project.home
    lab.library("project/libdep.so")
    return project


def runs(project):
    return run(project.home / "build/torch_shm_manager", LD_BIND_NOW=1).returncode == 0


def wrong_runtime(project):
    assert project.build().returncode != 0 and project.verdicts == [("error", "underlinked")]
    return project.report["findings"][0]


def test_the_link_is_stopped_in_a_large_project_with_a_missing_library_and_the_audit_agrees(lab):
    project = torch_project(lab)
    for number in range(MOST_SOURCES + 1):
        write(project.home / f"many/{number}.cpp", "")
    lab.library("project/libdep.so", "", lab.library("elsewhere/libfar.so"))
    finding = wrong_runtime(project)
    assert len(project.objects()) <= 3 and "__kmpc_fork_call" in finding["symbols"]
    assert all(name in finding["message"] for name in ("libomp.so.5", "libgomp.so.1", "OpenMP_libomp_LIBRARY"))
    assert "iomp5" not in finding["message"] + finding["fix"]

    library, variables = project.home / "build/libtorch_cpu.so", {"LD_LIBRARY_PATH": lab.home / "elsewhere"}
    assert run("cmake", "--build", "build", "--target", "torch_cpu", cwd=project.home).returncode == 0
    assert "__kmpc_" in lab.dlopen(library, **variables).stderr
    audited = only_error(audit(library, variables), "underlinked")
    assert (audited.message, audited.fix) == (finding["message"], finding["fix"])


def test_both_fixes_work_as_printed(lab):
    project = torch_project(lab)
    fix = wrong_runtime(project)["fix"]
    assert project.build(re.search("`(.*?)`", fix)[1]).returncode == 0 and runs(project) and not project.verdicts
    (project.home / "build/CMakeCache.txt").unlink()
    folder = re.search(r"put (\S+) first", fix)[1]
    assert project.build(CMAKE_LIBRARY_PATH=folder).returncode == 0 and runs(project) and not project.verdicts


@pytest.mark.parametrize("how", ["-l:libomp.so.5", "-fopenmp=libomp -L${CMAKE_SOURCE_DIR}"])
def test_a_later_link_line_may_bring_the_runtime(lab, how):
    project = torch_project(lab, f"target_link_libraries(torch_shm_manager {how})")
    (project.home / "libomp.so").symlink_to(provision.call("gcc", "-print-file-name=libomp.so.5").strip())
    gomp = provision.call("gcc", "-print-file-name=libgomp.so").strip()
    assert project.build(f"-DOpenMP_libomp_LIBRARY={shlex.quote(gomp)}").returncode == 0 and runs(project)
    assert not project.verdicts


def test_llvms_runtime_serves_gccs_objects(lab):
    project = torch_project(lab, compiler="g++")
    omp = provision.call("gcc", "-print-file-name=libomp.so.5").strip()
    assert project.build(f"-DOpenMP_libomp_LIBRARY={omp}").returncode == 0 and runs(project) and not project.verdicts
    assert audit(project.home / "build/libtorch_cpu.so").findings == []
