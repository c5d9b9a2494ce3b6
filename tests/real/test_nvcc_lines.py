"""The early check of nvcc's command lines, with real nvcc, CMake, torch and EasyBuild."""

import json
import sys

import pytest

import provision
from easybuild_site import HOOKS, assert_stopped, easyconfig, make_site
from following import snippets
from lab import cli, run, write
from torchhooks.binary.elf.fatbin import read_containers
from torchhooks.binary.elf.source import Source
from torchhooks.building.cuda.nvcc.command import read_line

KERNEL = "__global__ void kernel(float *x) { *x += 1; }\n"
ONLY_80 = "-gencode=arch=compute_80,code=sm_80"
HOPPER = "-gencode=arch=compute_90a,code=sm_90a"
SETUP = """import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
{before}
setup(name="ops", version="1.0", cmdclass={{"build_ext": BuildExtension.with_options(use_ninja={ninja})}}, ext_modules=[
    CUDAExtension(name, [name + ".cu"], extra_compile_args={{"nvcc": flags}})
    for name, flags in {extensions}.items()])
"""


def supervised(folder, *command, **variables):
    """The result, and the findings about device code."""
    home, report = provision.cuda_toolkit(), folder.parent / f"{folder.name}.json"
    variables = {"CUDA_HOME": home, "CUDACXX": home / "bin/nvcc", **variables}
    result = cli("run", "--cuda-cc", "8.0,9.0", "--report", report, "--", *command, cwd=folder, **variables)
    return result, [
        each for each in json.loads(report.read_text())["findings"] if each["code"] == "missing-device-code"
    ]


def severities(findings):
    return [each["severity"] for each in findings]


def images(path):
    with Source(str(path)) as source:
        return {str(image) for container in read_containers(source) for image in container.images}


def cmake_project(folder, text, name="p", **sources):
    write(folder / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject({name} CXX CUDA)\n{text}\n")
    for stem, code in {"a": KERNEL, **sources}.items():
        write(folder / f"{stem}.cu", code)


def setup_project(folder, extensions, ninja=True, before=""):
    write(folder / "setup.py", SETUP.format(extensions=extensions, ninja=ninja, before=before))
    for name in extensions:
        write(folder / f"{name}.cu", KERNEL)
    return provision.cuda_torch() / "bin/python", "setup.py", "build_ext", "--inplace"


@pytest.mark.parametrize(
    "flags",
    ["-arch=sm_90a", "-arch compute_80 -code sm_80,sm_86", "--generate-code arch=compute_80,code=[sm_80,compute_80]"],
)
def test_options_are_read_as_nvcc_reads_them(tmp_path, flags):
    write(tmp_path / "flags", flags)
    words = [str(provision.cuda_toolkit() / "bin/nvcc"), "-c", str(write(tmp_path / "a.cu", KERNEL)), "-optf", "flags"]
    assert run(*words, cwd=tmp_path).returncode == 0
    read = set(map(str, read_line(words, str(tmp_path), {}).codes))
    assert read == images(tmp_path / "a.o") - {"compute_90a"}  # which serves no further GPU


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_with_a_hard_coded_list_is_stopped_until_it_is_patched(tmp_path, generator):
    library = (
        "add_library(a SHARED a.cu)\nadd_library(b host.cu)\nset_property(TARGET b PROPERTY CUDA_ARCHITECTURES 90)"
    )
    cmake_project(tmp_path, f"set(CMAKE_CUDA_ARCHITECTURES 80-real)\n{library}", host="int f() { return 1; }")
    command = ["sh", "-c", f"cmake -B b -G '{generator}' -DCMAKE_CUDA_COMPILER_LAUNCHER=env && cmake --build b -t a"]
    result, (finding,) = supervised(tmp_path, *command)
    assert (result.returncode, finding["severity"]) == (1, "error") and "capability 9.0" in result.stderr
    assert "CMakeLists.txt:3" in finding["fix"] and "--cuda-cc" not in finding["fix"]
    assert supervised(tmp_path, "cmake", "--build", "b")[0].returncode == 1
    assert not list(tmp_path.rglob("a.cu.o"))
    result, findings = supervised(tmp_path, "cmake", "-B", "b", TORCHHOOKS_MODE="warn")
    assert (result.returncode, severities(findings)) == (0, ["warning"])
    cmake_project(tmp_path, library)
    result, findings = supervised(tmp_path, *command)
    assert (result.returncode, findings) == (0, [])
    assert images(tmp_path / "b/liba.so") == {"sm_80", "sm_90", "compute_90"}


def test_cmake_projects_that_work_are_not_stopped(tmp_path):
    def verdict(text, *options, **sources):
        cmake_project(tmp_path, f"add_library(a a.cu)\n{text}", **sources)
        result, findings = supervised(tmp_path, "cmake", "-B", "b", *options)
        assert result.returncode == 0, result.stderr
        return severities(findings)

    only = "set_property(TARGET {} PROPERTY CUDA_ARCHITECTURES {})".format
    assert verdict(only("a", "80")) == []  # its PTX serves 9.0
    assert verdict(only("a", "80-real"), a="int f() { return 1; } // no __global__ here") == []
    assert verdict("add_library(h h.cu)\n" + only("h", "90a-real"), h=KERNEL) == []
    assert verdict(only("a", "90a-real")) == ["warning"]  # another step may build h.cu for all
    assert verdict("target_sources(a PRIVATE h.cu)", "-DCMAKE_CUDA_ARCHITECTURES=80-real") == ["warning"]


def test_find_cuda_with_a_hard_coded_list_is_stopped(tmp_path):
    text = f"find_package(CUDA REQUIRED)\nlist(APPEND CUDA_NVCC_FLAGS {ONLY_80})\ncuda_add_library(a a.cu)"
    write(tmp_path / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject(p CXX)\n{text}\n")
    write(tmp_path / "a.cu", KERNEL)
    _, (finding,) = supervised(tmp_path, "cmake", "-B", "b", f"-DCUDA_TOOLKIT_ROOT_DIR={provision.cuda_toolkit()}")
    assert finding["severity"] == "error" and "CMakeLists.txt:4" in finding["fix"]


def test_a_planned_cache_entry_gives_way_to_the_callers(tmp_path):
    write(tmp_path / "pyproject.toml", '[project]\nname = "bitsandbytes"\n')
    cmake_project(tmp_path, 'set(COMPUTE_CAPABILITY 35 CACHE STRING "")\nmessage(STATUS "for ${COMPUTE_CAPABILITY}.")')
    assert "for 80;90." in supervised(tmp_path, "cmake", "-B", "b")[0].stdout
    assert "for 86." in supervised(tmp_path, "cmake", "-B", "b", "-DCOMPUTE_CAPABILITY=86")[0].stdout


@pytest.mark.parametrize(
    ("ninja", "flags", "before", "line"),
    [(True, [ONLY_80], "", 7), (False, [ONLY_80], "", 7), (True, [], "os.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'", 4)],
)
def test_setup_py_with_a_hard_coded_list_is_stopped(tmp_path, ninja, flags, before, line):
    result, (finding,) = supervised(tmp_path, *setup_project(tmp_path, {"a": flags}, ninja, before))
    assert (result.returncode, finding["severity"]) == (1, "error") and f"setup.py:{line}" in finding["fix"]
    assert "Traceback" not in result.stderr and not list(tmp_path.rglob("*.o"))


def test_setup_py_with_a_hopper_library_before_its_general_code_is_built_unchanged(tmp_path):
    command = setup_project(tmp_path, {"hopper": [HOPPER], "general": []})
    result, findings = supervised(tmp_path, *command)
    assert (result.returncode, findings) == (0, []), result.stderr
    assert images(next(tmp_path.glob("general*.so"))) == {"sm_80", "sm_90", "compute_90"}
    (ninja_file,) = tmp_path.rglob("build.ninja")
    watched = ninja_file.read_text()
    plain = run(
        *command, "--force", cwd=tmp_path, CUDA_HOME=provision.cuda_toolkit(), TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX"
    )
    assert plain.returncode == 0 and ninja_file.read_text() == watched


def test_a_recipes_own_list_stays_one_warning(tmp_path):
    result, findings = supervised(tmp_path, *setup_project(tmp_path, {"a": []}, False), TORCH_CUDA_ARCH_LIST="8.0")
    assert (result.returncode, findings) == (0, []) and "warning[cuda-arch]" in result.stderr


def test_the_builds_own_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "site/sitecustomize.py", "mark = 'theirs'")
    code = "import os, sitecustomize; print(sitecustomize.mark, len(os.environ['PYTHONPATH'].split(':')))"
    result, _ = supervised(tmp_path, sys.executable, "-c", code, PYTHONPATH=tmp_path / "site")
    assert result.stdout == "theirs 2\n"


def test_easybuild_stops_an_extension_before_it_compiles(lab):
    site = make_site(lab.home / "site")
    modules = [
        ("Python", "3", provision.cuda_torch()),
        ("PyTorch", "2.14.1", lab.home / "none"),
        ("CUDA", "13.0", provision.cuda_toolkit()),
    ]
    for module in modules:
        site.add_module(*module)
    setup_project(lab.home / "ops", {"a": [ONLY_80]})
    site.add_source(lab.home / "ops")
    dependencies = [module[:2] for module in modules]
    recipe = easyconfig(site, "PythonBundle", "bundle", dependencies=dependencies, exts_list=[("ops", "1.0")])
    result = site.eb(recipe, HOOKS, "--cuda-compute-capabilities=8.0,9.0")
    assert_stopped(result, "missing-device-code")
    assert "setup.py:7" in result.stdout and not list(site.home.rglob("a.o"))


@pytest.mark.parametrize("options", ["-Xcompiler=-Wall,-mvsx", '"SHELL:-Xcompiler -mvsx" --use_fast_math'])
def test_a_flag_that_nvccs_host_compiler_refuses_gets_a_tried_fix_that_works(lab, options):
    folder = lab.home / "p"
    cmake_project(folder, f"add_library(a STATIC a.cu)\ntarget_compile_options(a PRIVATE {options})")
    build = ("sh", "-c", "cmake -B build -GNinja && cmake --build build")
    failed, _ = supervised(folder, *build)
    (finding,) = json.loads((lab.home / "p.json").read_text())["findings"]
    assert finding["tried"] and "each_command.sh" not in json.dumps(finding), failed.stderr
    run("sh", "-c", *snippets(finding["fix"]))
    assert supervised(folder, *build)[0].returncode == 0


def test_a_header_that_a_kernel_no_longer_gets_by_the_way_gets_a_tried_fix(lab):
    folder = lab.home / "p"
    cmake_project(folder, "add_library(a STATIC a.cu)", a=f'{KERNEL}std::runtime_error error("");')
    build = ("sh", "-c", "cmake -B build -GNinja && cmake --build build")
    assert "add -include stdexcept to NVCC_PREPEND_FLAGS" in supervised(folder, *build)[0].stderr
    assert supervised(folder, *build, NVCC_PREPEND_FLAGS="-include stdexcept")[0].returncode == 0
