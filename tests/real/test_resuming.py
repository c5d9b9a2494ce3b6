"""A failed `eb` is followed by the command that it prints, and the compiler's real runs are counted."""

import json
import os
import re
import subprocess

import pytest

from counting import CANNOT_LOAD, LATE, SOURCES, other_group, resume_line, twice
from counting_site import CountingSite
from easybuild_site import assert_built, assert_stopped
from following import append, printed
from lab import write

BROKEN = "int g(void) { return undeclared; }"
ALL = {f"part{number}.c" for number in range(10, 10 + SOURCES)}


@pytest.fixture
def eb(lab):
    return CountingSite(lab.home)


def assert_like_a_fresh_build(eb, recipe, *options, name="many"):
    resumed = eb.installed(name)
    assert not list(eb.site.home.glob("build/*")) and not list(eb.site.home.glob("software/.locks/*"))
    assert_built(eb.eb(recipe, "--rebuild", *options)[0])
    assert resumed == eb.installed(name)


@pytest.mark.parametrize(("easyblock", "release"), [("CMakeNinja", "5.4"), ("CMakeMake", "5.4"), ("CMakeMake", "4.9")])
def test_after_a_compile_error_only_the_rest_is_compiled(lab, easyblock, release):
    eb = CountingSite(lab.home, release)
    eb.project.write(part30_c=BROKEN)
    recipe, options = eb.recipe(easyblock, group=other_group()), ["--read-only-installdir"]
    failed, first = eb.eb(recipe, *options)
    report = json.loads(eb.site.home.joinpath(*re.findall(r"the report is in (.*)", failed.stdout)).read_text())
    assert failed.returncode != 0 and report["resume"] == resume_line(failed.stdout)
    assert re.search(r"^kept +[\d.]+ MB in .*rm -rf ", failed.stdout, re.M)
    append(recipe, f"patches = {[eb.patch('mend.patch', 'part30.c', BROKEN, 'int g;')]}")
    resumed, second = eb.resume(failed)
    assert_built(resumed)
    assert sorted(second) == sorted(ALL - set(first) | {"part30.c"})
    assert_like_a_fresh_build(eb, recipe, *options)


@pytest.mark.parametrize("easyblock", ["CMakeNinja", "CMakeMake"])
def test_what_the_mended_recipe_changes_is_compiled_again_and_nothing_else(eb, easyblock):
    ready = eb.site.home / "ready"
    options = "option(EXTRA x)\nif(EXTRA)\ntarget_compile_definitions(late PRIVATE EXTRA)\n"
    options += "install(FILES own.h DESTINATION include)\nendif()\n"
    made = "add_custom_command(OUTPUT made.h COMMAND touch made.h)\ntarget_sources(core PRIVATE made.h)\n"
    made += 'file(WRITE ${CMAKE_BINARY_DIR}/config.h "")\ninclude_directories(${CMAKE_BINARY_DIR})\n'
    includes = {
        "part11_c": '#include "few.h"',
        "part12_c": "#include <made.h>\n#include <config.h>",
        "part13_c": "#include <err.h>",
    }
    eb.project.write(LATE + options + made, late_c="int g;", few_h="#define FEW 1", **includes)
    recipe = eb.recipe(easyblock, configopts="-DEXTRA=ON", sanity_check_commands=[f"test -e {ready}"])
    failed, _ = eb.eb(recipe)
    append(recipe, "configopts = ''", f"patches = {[eb.patch('few.patch', 'few.h', '#define FEW 1', '#define FEW 2')]}")
    failed, compiled = eb.resume(failed)
    assert failed.returncode != 0 and sorted(compiled) == ["late.c", "part11.c"]
    write(eb.site.home / "other/include/err.h", "int hides_the_systems_header;")
    append(recipe, f"prebuildopts = preinstallopts = 'CPATH={eb.site.home}/other/include '")
    ready.touch()
    resumed, compiled = eb.resume(failed)
    assert_built(resumed)
    assert compiled == ["part13.c"]
    assert_like_a_fresh_build(eb, recipe)


def test_another_compiler_compiles_everything_and_a_lost_tree_is_said(eb):
    eb.project.write()
    failed, _ = eb.eb(eb.recipe(sanity_check_commands=["false"]))
    append(eb.project.prefix / "bin/gcc", "# a new release")
    failed, compiled = eb.resume(failed)
    assert set(compiled) == ALL
    subprocess.run(re.search(r"to give that up: (.*)", failed.stdout)[1], shell=True, check=True)
    failed, compiled = eb.resume(failed)
    assert set(compiled) == ALL and "so it is built afresh" in failed.stdout


def test_after_a_failed_test_and_a_failed_test_case_nothing_is_compiled(eb):
    ready = eb.site.home / "ready"
    eb.project.write(f"enable_testing()\nadd_test(NAME t COMMAND test -e {ready})")
    case = write(eb.site.home / "case.sh", f"#!/bin/sh\ntest -e {ready}-too")
    case.chmod(0o755)
    recipe = eb.recipe("CMakeMake", runtest="test", tests=[str(case)])
    failed, _ = eb.eb(recipe)
    ready.touch()
    failed, compiled = eb.resume(failed)
    assert failed.returncode != 0 and compiled == [] and eb.site.module_file("many").exists()
    ready.with_name("ready-too").touch()
    resumed, compiled = eb.resume(failed)
    assert_built(resumed)
    assert compiled == [] and not list(eb.site.home.glob("build/*"))
    assert not os.listdir(f"{os.environ['XDG_STATE_HOME']}/torchhooks/resume")


def test_an_audit_error_stops_it_until_it_is_waived(eb):
    eb.project.write(**CANNOT_LOAD)
    recipe = eb.recipe(group=other_group())
    failed, _ = eb.eb(recipe, "--read-only-installdir")
    failed, compiled = eb.resume(failed)
    assert_stopped(failed, "undefined-symbol")
    append(recipe, printed(failed.stdout, "waive")[0].replace("...", "its host defines it"))
    resumed, more = eb.resume(failed)
    assert_built(resumed)
    assert compiled + more == []
    assert_like_a_fresh_build(eb, recipe, "--read-only-installdir")


@pytest.mark.parametrize("easyblock", ["CMakeNinja", "CMakeMake"])
def test_after_sigkill_the_finished_package_and_objects_are_kept(eb, easyblock):
    eb.project.write()
    done, recipe = eb.recipe(name="done"), eb.recipe(easyblock)
    half_written = 'for next; do [ "$last" != -o ] || : > "$next"; last=$next; done'
    kill = f"{half_written}; pkill -KILL -s 0"
    eb.project.trap(f"case $word in */many-1.0/part30.c) rm {eb.project.home}/trap; {kill} ;; esac")
    killed, first = eb.shell(
        "setsid", "-w", eb.site.eb_python, "-m", "easybuild.main", eb.hooks, "--rebuild", done, recipe
    )
    assert "resume  " not in killed.stdout and list(eb.site.home.glob("software/.locks/*"))
    resumed, second = eb.shell("sh", "-c", re.findall("go on with: (.*)", killed.stdout)[0])
    assert_built(resumed)
    assert twice(first[SOURCES:] + second) == ["part30.c"] and set(first[SOURCES:] + second) == ALL
    assert_like_a_fresh_build(eb, recipe)


def test_a_makefile_of_the_projects_own(eb):
    eb.project.write(part30_c=BROKEN)
    write(
        eb.project.source / "Makefile",
        "libcore.so: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))\n\t$(CC) -shared -o $@ $^\n",
    )
    recipe = eb.recipe("MakeCp", files_to_copy=[(["libcore.so"], "lib")], sanity_check_commands=["false"])
    failed, first = eb.eb(recipe)
    append(recipe, f"patches = {[eb.patch('mend.patch', 'part30.c', BROKEN, 'int g;')]}")
    failed, second = eb.resume(failed)
    assert twice(first + second) == ["part30.c"]
    append(recipe, f"patches += {[eb.patch('own.patch', 'own.h', '#define OWN 0', '#define OWN 1')]}")
    assert set(eb.resume(failed)[1]) == ALL  # this Makefile knows nothing of headers


def test_extensions_of_a_bundle_that_setuptools_compiles(eb):
    eb.project.write()
    setup = "import glob, setuptools\nsetuptools.setup(name={0!r}, version='1.0', "
    setup += "ext_modules=[setuptools.Extension({0!r}, sorted(glob.glob('part*.c')))])"
    for name in ("one", "two"):
        write(eb.project.source / "setup.py", setup.format(name))
        init = f'#include <Python.h>\nstatic PyModuleDef m = {{PyModuleDef_HEAD_INIT, "{name}"}};\n'
        init += f"PyObject *PyInit_{name}(void) {{ return PyModuleDef_Init(&m); }}"
        eb.project.write(part10_c=init, part30_c=BROKEN if name == "two" else "")
        eb.site.add_source(eb.project.source, f"{name}-1.0")
    extensions = [("one", "1.0"), ("two", "1.0")]
    recipe = eb.recipe("PythonBundle", sources=[], exts_list=extensions, preinstallopts="CC=gcc ")
    failed, _ = eb.eb(recipe)
    append(recipe, f"exts_list[1] += ({{'patches': {[eb.patch('mend.patch', 'part30.c', BROKEN, 'int g;')]}}},)")
    resumed, second = eb.resume(failed)
    assert_built(resumed)
    assert second == [f"part{number}.c" for number in range(30, 10 + SOURCES)]
    assert_like_a_fresh_build(eb, recipe)


def test_a_setup_py_that_runs_cmake_twice_as_pytorchs_does(eb):
    eb.project.write(module_c="int g;")
    setup = """import setuptools, subprocess
subprocess.run("test -d build/CMakeFiles || cmake -B build -GNinja; cmake --build build", shell=True, check=True)
setuptools.setup(name="many", version="1.0", packages=[], ext_modules=[setuptools.Extension("unused", ["module.c"])])"""
    write(eb.project.source / "setup.py", setup)
    options = {
        "buildcmd": "python setup.py build",
        "options": {"modulename": False},
        "sanity_check_commands": ["false"],
    }
    failed, first = eb.eb(eb.recipe("PythonPackage", **options))
    assert sorted(first) == sorted(ALL) and eb.resume(failed)[1] == []


def test_a_library_that_cannot_load_never_reaches_its_tests_and_one_without_its_run_path_does(eb):
    ran = eb.site.home / "ran"
    tests = f"enable_testing()\nadd_test(NAME t COMMAND touch {ran})"
    eb.project.write(tests=tests, **CANNOT_LOAD)
    assert_stopped(eb.eb(eb.recipe("CMakeMake", runtest="test"))[0], "undefined-symbol")
    assert not ran.exists()
    eb.project.write(
        f"set(CMAKE_SKIP_BUILD_RPATH ON)\n{LATE}{tests}", late_c="int f10(void); int g(void) { return f10(); }"
    )
    built = eb.eb(eb.recipe("CMakeMake", runtest="test"))[0]
    assert_built(built)
    assert ran.exists() and "warning[" not in built.stdout and "resume  " not in built.stdout
