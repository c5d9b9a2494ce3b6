"""What real `eb` learns before it compiles anything, and the fixes that are tried when a compile fails."""

import json
import os
import re
import subprocess
import time

import pytest

from counting import FEW, LATE
from counting_site import CountingSite
from easybuild_site import assert_built, assert_stopped
from following import paste, printed
from lab import run, write

needs_root = pytest.mark.skipif(
    subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0, reason="it cannot mount here"
)
FIRST_LINE = '#include "own.h"'


@pytest.fixture
def eb(lab):
    site = CountingSite(lab.home)
    site.project.write()
    return site


def with_bad_patches(eb):
    patches = [
        eb.patch("fits.patch", "part10.c", FIRST_LINE, f"{FIRST_LINE} // mended"),
        eb.patch("merged.patch", "part11.c", "// old", FIRST_LINE),
        eb.patch("stale.patch", "part12.c", "// old", "// new"),
        "absent.patch",
    ]
    eb.site.add_source(eb.project.source, "extension-1.0")
    extensions = [("extension", "1.0", {"patches": [eb.patch("late.patch", "part13.c", "// old", "// new")]})]
    return (
        eb.recipe(name="first"),
        eb.recipe(patches=patches),
        eb.recipe("PythonBundle", "bundle", sources=[], exts_list=extensions),
    )


def assert_names_them_all(output):
    summaries = sorted(re.findall(r"error\[bad-source\]: (.*)", output))
    assert summaries == [
        "extension 1.0: late.patch does not apply",
        "many 1.0: absent.patch is not found",
        "many 1.0: merged.patch does not apply, because the source already has its changes",
        "many 1.0: stale.patch does not apply",
    ], output


@pytest.mark.parametrize("release", ["5.4", "4.9"])
def test_every_bad_patch_of_the_run_is_named_before_the_first_package(lab, release):
    eb = CountingSite(lab.home, release)
    eb.project.write()
    recipes = with_bad_patches(eb)
    result, compiled = eb.eb(*recipes)
    assert result.returncode != 0 and compiled == [] and not list(eb.site.home.glob("build/*"))
    assert_names_them_all(result.stdout)
    preflight = eb.site.torchhooks("preflight", "--", *recipes)
    assert preflight.returncode == 1
    assert_names_them_all(preflight.stdout)


def test_a_site_hook_that_may_mend_the_source_turns_the_stop_into_a_warning(eb):
    mend = "def pre_patch_hook(block):\n    block.patches.clear()\n"
    hooks = write(
        eb.site.home / "hooks.py", f"from torchhooks.easybuild import chain_hooks\n{mend}chain_hooks(globals())\n"
    )
    result, _ = eb.eb(eb.recipe(patches=[eb.patch("stale.patch", "part12.c", "// old", "// new")]), f"--hooks={hooks}")
    assert_built(result)
    assert "warning[bad-source]" in result.stdout


def test_a_later_source_that_cannot_be_downloaded_and_an_empty_submodule(eb):
    write(eb.project.source / ".gitmodules", '[submodule "kernels"]\n\tpath = third_party/kernels\n')
    (eb.project.source / "third_party/kernels").mkdir(parents=True)
    first = eb.recipe(name="first")
    eb.project.write("add_subdirectory(third_party/kernels)")
    second = eb.recipe(patches=[eb.patch("fits.patch", "part10.c", FIRST_LINE, f"{FIRST_LINE} //")])
    third = eb.recipe(name="third", sources=["remote.tar.gz"], source_urls=["http://127.0.0.1:1"])
    result, compiled = eb.eb(first, second, third)
    assert_stopped(result, "bad-source")
    assert compiled == [] and f"`eb --fetch {third}`" in result.stdout
    assert "warning[bad-source]: the build uses the submodule third_party/kernels, which is empty" in result.stdout


def test_a_source_that_a_patch_touched_comes_first(eb):
    broken = eb.patch("broken.patch", "part38.c", FIRST_LINE, "#error the patch was for another release")
    result, compiled = eb.eb(eb.recipe(patches=[broken]))
    assert result.returncode != 0 and set(compiled) == {"part38.c"}


def history_of(eb):
    return eb.site.home.joinpath(os.environ["XDG_STATE_HOME"], "torchhooks/builds/many.json")


def test_an_earlier_builds_peaks_and_time_are_held_against_the_job(eb):
    recipe = eb.recipe()
    result, _ = eb.eb(recipe, SLURM_JOB_END_TIME=int(time.time()) + 100_000)
    assert "warning[" not in result.stdout
    known = json.loads(history_of(eb).read_text())
    assert min(known[key] for key in ("peak_memory", "build_bytes", "install_bytes", "seconds")) > 0
    history_of(eb).write_text(json.dumps({**known, "peak_memory": 1 << 45, "build_bytes": 1 << 55, "seconds": 36000}))
    result, _ = eb.eb(recipe, "--rebuild", SLURM_JOB_END_TIME=int(time.time()) + 9000)
    assert_built(result)
    assert sorted(re.findall(r"warning\[(.*?)\]", result.stdout)) == ["disk-full", "job-environment", "out-of-memory"]
    assert "the job ends in 2.5 hours, and many will likely take 10.0 hours or more" in result.stdout


@needs_root
def test_a_full_build_directory_stops_it_at_once(eb):
    small = eb.site.home / "small"
    small.mkdir()
    script = f'mount -t tmpfs -o size=1m none {small} && head -c 2m /dev/zero > {small}/full; exec "$@"'
    command = [eb.site.eb_python, "-m", "easybuild.main", eb.hooks, f"--buildpath={small}", eb.recipe()]
    assert_stopped(eb.shell("unshare", "--mount", "sh", "-c", script, "-", *command)[0], "disk-full")


def test_a_compiler_that_is_killed_for_memory(eb):
    room = eb.project.home / "room"
    eb.project.trap(f"case $word in *part2?.c) mkdir {room} 2>&- || kill -9 $$; sleep .3; rmdir {room} ;; esac")
    result, _ = eb.eb(eb.recipe("CMakeMake", maxparallel=4), "--parallel=4")
    assert_built(result)
    assert "warning[out-of-memory]" in result.stdout and json.loads(history_of(eb).read_text())["most_jobs"] == 1


def options(flags):
    return f"target_compile_options(late PRIVATE {flags})"


FAILURES = {
    "a standard in the flags": (options("-std=c++14"), "#include <optional>\nstd::optional<int> o;", "-std=c++17"),
    "a standard that CMake sets": (
        "set_property(TARGET late PROPERTY CXX_STANDARD 14)",
        "#include <optional>\nstd::optional<int> o;",
        "17",
    ),
    "a warning and a header": (
        options("-Wall -Werror -fdiagnostics-color=always"),
        "uint8_t byte;\nvoid g() { int idle; }",
        "-Wno-error=unused-variable",
    ),
    "another processor": (options("-march=armv8-a"), "int g;", "take -march=armv8-a out"),
    "an include directory": (options("-fdiagnostics-color=always"), "#include <codec.h>", "/include/codec-2"),
    "a library": (
        "target_link_options(late PRIVATE -Wl,--no-undefined)",
        'extern "C" int decode(); int g = decode();',
        "-lcodec",
    ),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_tried_fix_works_as_it_is_pasted(eb, kind):
    more, code, wanted = FAILURES[kind]
    codec = eb.site.home / "codec"
    write(codec / "include/codec-2/codec.h", "")
    (codec / "lib").mkdir()
    run("gcc", "-xc", "-", "-shared", "-o", codec / "lib/libcodec.so", stdin="int decode(void) { return 0; }")
    eb.site.add_module("codec", "2", codec)
    eb.project.write(LATE.replace("late.c", "late.cpp") + more, "C CXX", late_cpp=code)
    recipe = eb.recipe(dependencies=[("PyTorch", "2.6.0"), ("codec", "2")], preconfigopts="OWN=1 ")
    failed, compiled = eb.eb(recipe)
    (fix,) = printed(failed.stdout, "fix")
    assert wanted in fix and printed(failed.stdout, "tried"), failed.stdout
    assert kind == "a library" or len(set(compiled)) <= FEW
    paste(recipe, fix)
    assert_built(eb.resume(failed)[0])


def test_a_remedy_that_does_not_help_is_not_offered(eb):
    eb.project.write(
        LATE.replace("late.c", "late.cpp") + options("-std=c++14"),
        "C CXX",
        late_cpp="#include <optional>\nstd::optional<int> o = absent;",
    )
    failed, _ = eb.eb(eb.recipe())
    assert "c++17" not in printed(failed.stdout, "fix")[0].lower(), failed.stdout
    assert "with -std=c++17, it fails later" in printed(failed.stdout, "tried")[0]
    assert "make: ***" not in failed.stdout  # this is Ninja


def test_a_package_whose_easyblock_cannot_be_made_at_the_start_is_named(eb):
    later = eb.recipe("Bundle", "later")  # a Bundle refuses sources
    result, _ = eb.eb(eb.recipe(), later, "--stop=patch")
    assert "the source and the patches of later/1.0 are left to its own turn" in result.stdout, result.stdout
