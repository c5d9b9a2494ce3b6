"""Compiling the risky sources first, under `eb`: each kind of fault that it finds, and of project that it spares."""

import re

import pytest

import provision
from counting import DOWNLOAD, FEW, GENERATED_LATE, IN_THE_BUILD, LATE, SOURCES, twice, write_extensions
from counting_site import CountingSite
from easybuild_site import assert_built, assert_stopped
from following import paste, printed, snippets
from lab import run, write

TORCH = ("PyTorch", "2.6.0")


@pytest.fixture
def eb(lab):
    return CountingSite(lab.home)


def assert_fails_early(eb, recipe, code):
    result, compiled = eb.eb(recipe)
    assert_stopped(result, code)
    assert len(set(compiled)) <= FEW, (compiled, result.stdout)
    return result


def test_a_header_that_one_source_lacks(eb):
    eb.project.write(part38_c='#include "linalg.h"', linalg_h="#include <magma_v2.h>")
    assert "magma_v2.h" in assert_fails_early(eb, eb.recipe("CMakeMake"), "missing-dependency").stdout


def test_a_dependency_of_another_release(eb):
    write(eb.site.home / "codec/include/codec.h", "struct codec { int new_name; };")
    eb.site.add_module("codec", "2", eb.site.home / "codec")
    eb.project.write(part38_c="#include <codec.h>\nint g(struct codec *c) { return c->old_name; }")
    result, compiled = eb.eb(eb.recipe(dependencies=[TORCH, ("codec", "2")]))
    assert result.returncode != 0 and "old_name" in result.stdout and len(set(compiled)) <= FEW


def test_a_source_that_failed_last_time_comes_first(eb):
    eb.project.write(part38_c="int g(void) { return undeclared; }")
    recipe = eb.recipe()
    assert len(set(eb.eb(recipe)[1])) > FEW
    assert set(eb.eb(recipe)[1]) == {"part38.c"}


@pytest.mark.parametrize("easyblock", ["CMakeNinja", "CMakeMake"])
def test_headers_that_are_generated_with_no_dependency_edge_and_a_broken_target_that_is_no_goal(eb, easyblock):
    more, sources = "add_library(broken EXCLUDE_FROM_ALL broken.c)\n", {"broken_c": "#include <absent.h>"}
    for number, (before, code) in enumerate(GENERATED_LATE.values()):
        more += before.replace("made.h", f"made{number}.h")
        sources[f"n{number}late_c"] = code.replace("made.h", f"made{number}.h").replace("int g", f"int g{number}")
    write(eb.project.source / "generate", "for n in 0 1 2 3; do echo '#define MADE 42' > made$n.h; done")
    more += "add_custom_command(TARGET core POST_BUILD COMMAND sh ${CMAKE_SOURCE_DIR}/generate)\n"
    more += f"file(GLOB LATE *late.c)\nadd_executable(late ${{LATE}} main.c)\ninstall(TARGETS late)\n{IN_THE_BUILD}"
    main = "extern int g0, g1, g2, g3; int main(void) { return g0 + g1 + g2 + g3 != 4 * 42; }"
    eb.project.write(more, main_c=main, part20_c="#ifdef _WIN32\n#include <windows.h>\n#endif", **sources)
    result, compiled = eb.eb(eb.recipe(easyblock, buildopts="core late", sanity_check_commands=["late"]))
    assert_built(result)
    parts = [name for name in compiled if name.startswith("part")]
    assert (len(parts), twice(parts), "warning[" in result.stdout) == (SOURCES, [], False), result.stdout


def test_an_undefined_family_shows_with_the_first_objects(eb, standins):
    eb.site.add_module("gloo", "1.0", standins / "gloo")
    code = "#include <gloo/barrier.h>\nint g() { return gloo::barrier(2); }"
    eb.project.write("target_sources(core PRIVATE late.cpp)", "C CXX", late_cpp=code)
    assert_fails_early(eb, eb.recipe(dependencies=[TORCH, ("gloo", "1.0")]), "underlinked")


def test_a_library_without_its_soname_shows_with_the_first_objects_and_the_fix_works(eb):
    library = eb.site.home / "comm/lib/libcomm.so"
    library.parent.mkdir(parents=True)
    run("gcc", "-xc", "-", "-shared", "-Wl,-soname,libcomm.so.1", "-o", library, stdin="int reduce(void) { return 0; }")
    eb.site.add_module("comm", "1", eb.site.home / "comm")
    more = f"{LATE}target_link_libraries(late {library})\nset_property(TARGET late PROPERTY INTERFACE_LINK_LIBRARIES)\n"
    eb.project.write(
        f"{more}add_executable(app main.c)\ntarget_link_libraries(app late)",
        late_c="int reduce(void); int g(void) { return reduce(); }",
        main_c="int g(void); int main(void) { return g(); }",
    )
    failed = assert_fails_early(eb, eb.recipe(dependencies=[TORCH, ("comm", "1")]), "missing-library")
    run("sh", "-c", *snippets(printed(failed.stdout, "fix")[0]))
    assert_built(eb.resume(failed)[0])


def test_a_download_on_a_node_with_no_network_comes_before_any_source(eb):
    eb.project.write(DOWNLOAD)
    result, compiled = eb.eb(eb.recipe(), no_proxy="*")
    assert (result.returncode != 0, compiled) == (True, []) and "error[" in result.stdout, result.stdout


def test_a_stale_cmake_directory_in_the_source_is_named_and_the_fix_works(eb):
    eb.project.write("message(FATAL_ERROR absent)")
    run("cmake", "-B", "build", "-GNinja", cwd=eb.project.source)
    eb.project.write()
    build = "test -e build/CMakeCache.txt || cmake -B build -GNinja; cmake --build build"
    setup = f"import setuptools, subprocess\nsubprocess.run({build!r}, shell=True, check=True)\n"
    write(eb.project.source / "setup.py", f"{setup}setuptools.setup(name='many', version='1.0', packages=[])")
    recipe = eb.recipe("PythonPackage", options={"modulename": False})
    failed = assert_fails_early(eb, recipe, "build-failure")
    paste(recipe, *printed(failed.stdout, "fix"))
    assert_built(eb.resume(failed)[0])


def test_torchs_build_extension_shows_a_refused_flag_at_once_and_the_tried_fix_works(eb):
    eb.site.add_module("Python", "3", provision.debian_torch_python())
    write_extensions(eb.project.source, "-mno-such-processor", ninja=True)
    options = {"preinstallopts": "CXX=g++ MAX_JOBS=1 ", "options": {"modulename": False}}
    recipe = eb.recipe("PythonPackage", **options)
    failed, compiled = eb.eb(recipe)
    assert failed.returncode != 0 and len(set(compiled)) <= 4 and printed(failed.stdout, "tried"), failed.stdout
    paste(recipe, *printed(failed.stdout, "fix"))
    resumed, compiled = eb.resume(failed)
    assert_built(resumed)
    assert re.search(r"\d+ ELF files checked: 0 errors", resumed.stdout) and "late.cpp" in compiled
