"""Compiling the risky sources first, under `run`: what it finds, and the projects that it must not disturb."""

import json
import os

import pytest

import provision
from counting import (
    DOWNLOAD,
    FEW,
    GENERATED_LATE,
    IN_THE_BUILD,
    LATE,
    MAKE,
    NINJA,
    SOURCES,
    Counting,
    twice,
    write_extensions,
)
from following import snippets
from lab import run, write

both = pytest.mark.parametrize("generator", [NINJA, MAKE])


@pytest.fixture
def project(lab):
    return Counting(lab.home)


def assert_fails_early(project, *arguments, **variables):
    result, compiled = project.supervised(*arguments, **variables)
    assert result.returncode != 0 and len(set(compiled)) <= FEW, (compiled, result.output)
    return result


@pytest.mark.parametrize("build", ["ninja -C build -j1", "cd build && ninja -j1 core", "make -C build"])
def test_a_header_that_one_source_lacks_shows_early_however_the_build_is_started(project, build):
    project.write(part38_c='#include "linalg.h"', linalg_h="#include <magma_v2.h>")
    assert_fails_early(project, MAKE if "make" in build else NINJA, build)
    assert [finding["code"] for finding in project.findings] == ["missing-dependency"]
    assert "torchhooks-" not in (project.home / "build/CMakeCache.txt").read_text()


def test_a_ninja_that_schedules_by_the_longest_chain(project):
    chain = "".join(
        f"add_library(l{n} SHARED late.c)\ntarget_link_libraries(l{n} {f'l{n - 1}' if n else 'core'})\n"
        for n in range(4)
    )
    project.write(chain + "add_library(leaf SHARED leaf.c)", late_c="int g;", leaf_c="#include <absent.h>")
    path = f"{provision.wheel('ninja>=1.13')}/bin:{os.environ['PATH']}"
    assert_fails_early(project, NINJA, PATH=path)


@both
def test_a_declared_generator_runs_once_and_does_not_delay_the_failure(project, generator):
    step = "add_custom_command(OUTPUT made.h COMMAND echo ran >> runs COMMAND touch made.h)\n"
    more = f"{step}add_custom_target(gen DEPENDS made.h)\n{LATE}add_dependencies(late gen)\n{IN_THE_BUILD}"
    project.write(more, late_c="#include <made.h>\n#include <absent.h>")
    assert_fails_early(project, generator)
    project.write(more, late_c="#include <made.h>\nint g;")
    result, compiled = project.supervised(generator)
    assert (result.returncode, twice(compiled), (project.home / "build/runs").read_text()) == (0, [], "ran\n")


@both
@pytest.mark.parametrize("kind", GENERATED_LATE)
def test_a_header_that_is_generated_with_no_dependency_edge_gives_the_same_object(project, generator, kind):
    before, code = GENERATED_LATE[kind]
    write(project.source / "generate", "echo '#define MADE 42' > made.h; echo ran >> runs")
    step = "add_custom_command(TARGET core POST_BUILD COMMAND sh ${CMAKE_SOURCE_DIR}/generate)\n"
    project.write(f"{before}{step}add_library(late SHARED late.c)\n{IN_THE_BUILD}", late_c=code)
    build = "cmake --build build -j1 --target core late"
    assert project.plainly(generator, build)[0].returncode == 0
    plain = project.objects()
    result, _ = project.supervised(generator, build)
    assert (result.returncode, project.findings) == (0, []), result.output
    assert project.objects() == plain and (project.home / "build/runs").read_text() == "ran\n"


@both
def test_only_the_goals_count_and_a_step_that_always_runs_runs_once(project, generator):
    once = "add_custom_target(once COMMAND mkdir only-once)\nadd_dependencies(core once)\n"
    project.write(LATE + once, late_c="#include <absent.h>", part20_c="#ifdef _WIN32\n#include <windows.h>\n#endif")
    result, compiled = project.supervised(generator, "cmake --build build -j2 --target core")
    assert (result.returncode, project.findings, len(compiled)) == (0, [], SOURCES), result.output


@both
def test_the_first_sources_use_all_the_jobs(project, generator):
    project.write(part38_c="#include <math.h>", part39_c="#include <stdio.h>")
    project.trap(f"cd {project.home}; touch seen-$$; until [ $(ls seen-* | wc -l) -ge 6 ]; do sleep .1; done; cd - >&-")
    result, _ = project.supervised(generator, "timeout 300 cmake --build build -j6")
    assert result.returncode == 0, result.output


def test_the_switch_restores_the_plain_order(project):
    project.write(part38_c="#include <math.h>")
    settings = write(project.home / "settings.toml", "checks.compile_first = false")
    assert project.supervised(NINJA, TORCHHOOKS_CONFIG=settings)[1] == project.plainly(NINJA)[1]


def test_a_directory_that_was_built_with_or_without_torchhooks_compiles_nothing_again(project):
    again = ["sh", "-c", "cmake build && cmake --build build"]
    project.write().plainly(NINJA)
    assert project.under_run(*again)[1] == []
    project.supervised(NINJA)
    assert run(*again, cwd=project.home).returncode == 0 and project.take() == []


@both
def test_an_undefined_family_shows_with_the_first_objects(project, standins, generator):
    code = "#include <gloo/barrier.h>\nint g() { return gloo::barrier(2); }"
    more = f"target_sources(core PRIVATE late.cpp)\ntarget_include_directories(core PRIVATE {standins}/gloo/include)"
    project.write(more, "C CXX", late_cpp=code)
    assert_fails_early(project, generator, CMAKE_PREFIX_PATH=standins / "gloo")
    assert [(finding["code"], finding["severity"]) for finding in project.findings] == [("underlinked", "error")]
    project.write(
        f"{more}\ntarget_sources(core PRIVATE part99.cpp)",
        "C CXX",
        late_cpp=code,
        part99_cpp="namespace gloo { int barrier(int) { return 0; } }\n" + "//\n" * 9000,
    )
    result, compiled = project.supervised(generator, CMAKE_PREFIX_PATH=standins / "gloo")
    assert (result.returncode, project.findings, twice(compiled)) == (0, [], []), result.output


@both
def test_a_compiler_that_is_killed_for_memory_goes_on_with_fewer_jobs_and_is_remembered(project, generator):
    room = project.home / "room"
    killed = "echo 'gcc: fatal error: Killed signal terminated program cc1' >&2; exit 1"
    project.write().trap(
        f"case $word in *part2?.c) mkdir {room} 2>&- || {{ {killed}; }}; sleep .3; rmdir {room} ;; esac"
    )
    result, _ = project.supervised(generator, "cmake --build build -j4")
    assert result.returncode == 0, result.output
    assert [(finding["code"], finding["severity"]) for finding in project.findings] == [("out-of-memory", "warning")]
    result, compiled = project.supervised(generator, "cmake --build build -j4")
    assert (result.returncode, project.findings, twice(compiled)) == (0, [], [])


def test_a_download_on_a_node_with_no_network_comes_before_any_source_under_make(project):
    result, compiled = project.write(DOWNLOAD).supervised(MAKE, no_proxy="*")
    assert (result.returncode != 0, compiled) == (True, []), result.output


def test_an_empty_submodule_is_named_and_an_unused_one_is_not(project):
    write(
        project.source / ".gitmodules",
        "".join(f'[submodule "{n}"]\n\tpath = third_party/{n}\n' for n in ("used", "idle")),
    )
    for name in ("used", "idle"):
        (project.source / "third_party" / name).mkdir(parents=True)
    project.write(
        "target_include_directories(core PRIVATE third_party/used/include)", part38_c="#include <cute/tensor.h>"
    )
    assert_fails_early(project, NINJA)
    assert [finding["message"] for finding in project.findings if finding["code"] == "bad-source"] == [
        "the build uses the submodule third_party/used, which is empty"
    ]


def test_a_stale_cmake_directory_is_named_and_the_fix_works(project):
    project.write("message(FATAL_ERROR absent)").plainly(NINJA)
    command = ["sh", "-c", "test -e build/CMakeCache.txt || cmake -S many -B build -GNinja; cmake --build build"]
    assert project.write().under_run(*command)[0].returncode != 0
    (finding,) = project.findings
    run("sh", "-c", *snippets(finding["fix"]))
    assert project.under_run(*command)[0].returncode == 0


@pytest.mark.parametrize("ninja", [True, False])
def test_torchs_build_extension(project, ninja):
    command = [provision.debian_torch_python() / "bin/python", "setup.py", "build_ext"]

    def objects():
        found = {path.name: path.read_bytes() for path in project.home.glob("build/temp*/*.o")}
        run("rm", "-rf", project.home / "build")
        return found

    write_extensions(project.home, "-mno-such-processor", ninja)
    result, compiled = project.under_run(*command, MAX_JOBS=1)
    assert result.returncode != 0 and len(set(compiled)) <= 4, result.output
    assert [finding.get("tried") for finding in project.findings] == [True], json.dumps(project.findings)
    objects()
    write_extensions(project.home, "-O1", ninja)
    assert run(*command, cwd=project.home, **project.variables).returncode == 0
    plain, usual = objects(), project.take()
    result, compiled = project.under_run(*command)
    assert (result.returncode, project.findings, sorted(compiled), objects()) == (0, [], sorted(usual), plain)
