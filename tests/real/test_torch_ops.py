"""A real op library shaped like torchtext: Debian's torch and sentencepiece, and a real static RE2 and abseil."""

import shutil

import pytest

import provision
from cmake_project import Project
from easybuild_site import HOOKS, assert_built, easyconfig, make_site
from small_site import EXAMPLES


def test_it_fails_without_the_hooks_and_works_with_them(lab):
    site = make_site(lab.home / "site")
    site.add_module("Python", "3", provision.debian_torch_python())
    site.add_module("PyTorch", "2.6.0", lab.home / "in-the-system")
    site.add_module("RE2", "2024", provision.static_re2() / "re2")
    site.add_module("Abseil", "2024", provision.static_re2() / "abseil")
    site.add_source(EXAMPLES / "textops")
    recipe = easyconfig(
        site,
        "PythonBundle",
        "ops",
        builddependencies=[("RE2", "2024"), ("Abseil", "2024")],
        exts_list=[("textops", "1.0")],
    )
    assert site.eb(recipe).returncode != 0
    assert_built(site.eb(recipe, HOOKS))
    assert (
        site.python("ops", r"import textops; print(textops.replace('a1b22c', r'\d+', '#'))").stdout.strip() == "a#b#c"
    )


def real_project(lab, prefix):
    project = Project(
        lab.home / "project", "", CMAKE_PREFIX_PATH=f"{prefix}/re2:{prefix}/abseil", LIBRARY_PATH=prefix / "re2/lib"
    )
    shutil.copytree(EXAMPLES / "textops", project.home, dirs_exist_ok=True)
    return project


def test_without_the_injection_it_stops_before_its_first_object(lab):
    project = real_project(lab, provision.static_re2()).settings("[cures]\ncmake_targets = false")
    result = project.build()
    assert (result.returncode, project.verdicts, project.objects()) == (1, [("error", "underlinked")], [])
    assert "abseil" in result.stderr


@pytest.mark.parametrize("removed", [["cmake"], ["cmake", "pkgconfig"]])
def test_the_real_re2_by_pkg_config_and_by_file(lab, removed):
    prefix = shutil.copytree(provision.static_re2(), lab.home / "prefix", ignore=shutil.ignore_patterns(*removed))
    code = '#include <re2/re2.h>\nstatic bool matched = RE2::FullMatch("a", "a+");'
    body = "add_library(ops SHARED ops.cpp)\ntarget_link_libraries(ops re2)"
    project = Project(lab.home / "project", body, code, CMAKE_PREFIX_PATH=f"{prefix}/re2:{prefix}/abseil")
    result = project.build()
    assert (result.returncode, project.verdicts) == (0, []), result.stdout + result.stderr
    assert lab.dlopen(project.library).returncode == 0
