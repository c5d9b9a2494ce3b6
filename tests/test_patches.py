"""When a patch is applied. The tree here has just the lines of torchtext that the patches touch."""

from dataclasses import replace
from pathlib import Path

import pytest

import provision
from easybuild_site import HOOKS, RELEASES, assert_built, easyconfig, make_site, saved_report
from lab import run, write
from torchhooks.building.description import Build
from torchhooks.building.patches import apply_patch, choose_patches
from torchhooks.settings.layers import Settings

LIBRARIES = ["RE2", "SentencePiece", "double-conversion", "utf8proc"]
SETUP = """from pathlib import Path
from setuptools import setup
ROOT_DIR = Path(__file__).parent
def _init_submodule():
    raise SystemExit("not a git repository")

_init_submodule()
setup_info = dict(
    name="torchtext", version="0.14.1", py_modules=["torchtext"])
setup(**setup_info)
"""


@pytest.fixture
def build(tmp_path):
    source = write(tmp_path / "source/setup.py", SETUP).parent
    write(source / "CMakeLists.txt", "\nadd_subdirectory(third_party)\nadd_subdirectory(torchtext/csrc)\n")
    write(source / "torchtext.py", "")
    return Build("py-torchtext", "0.18.0", "spack", {}, source=str(source), dependencies=LIBRARIES)


def test_each_patch_is_applied_once(build):
    results = [apply_patch(patch, build.source) for patch in choose_patches(build, Settings())]
    assert [result.split()[0] for result in results] == ["applied", "applied"]
    assert choose_patches(build, Settings()) == []


@pytest.mark.parametrize("change", [{"version": "0.13.1"}, {"version": "main"}, {"name": "other"}])
def test_other_releases_and_packages_get_none(build, change):
    assert choose_patches(replace(build, **change), Settings()) == []


def test_system_libraries_are_used_only_if_all_are_there(build):
    (patch,) = choose_patches(replace(build, dependencies=LIBRARIES[1:]), Settings())
    assert patch.endswith("no-git-submodules.patch")


def test_vendored_libraries_from_a_source_cache_need_no_git(build):
    write(Path(build.source, "third_party/re2/CMakeLists.txt"), "")
    setup = (provision.plain_python() / "bin/python", "setup.py", "--version")
    assert "not a git repository" in run(*setup, cwd=build.source).stderr
    (patch,) = choose_patches(replace(build, dependencies=["py-torch"]), Settings())
    apply_patch(patch, build.source)
    assert run(*setup, cwd=build.source).stdout == "0.14.1\n"


def test_a_checkout_with_its_submodules_gets_none(build):
    write(Path(build.source, "third_party/re2/CMakeLists.txt"), "")
    write(Path(build.source, ".git/HEAD"), "")
    assert choose_patches(build, Settings()) == []


def test_a_patch_that_does_not_fit_changes_nothing(build):
    patch = choose_patches(build, Settings())[0]
    Path(build.source, "CMakeLists.txt").write_text("other\n")
    assert apply_patch(patch, build.source).code == "patch-skipped"
    assert len(list(Path(build.source).iterdir())) == 3


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.real
def test_under_enforce_checksums(lab, build, release):
    site = make_site(lab.home / "site", release)
    site.add_module("Python", "3", provision.plain_python())
    for name in ["PyTorch", *LIBRARIES]:
        site.add_module(name, "3", lab.home / "none")
    site.add_source(Path(build.source), "torchtext-0.14.1")
    checksum = provision.call("sha256sum", site.home / "sources/torchtext-0.14.1.tar.gz").split()[0]
    dependencies = [(name, "3") for name in ["Python", "PyTorch", *LIBRARIES]]
    recipe = easyconfig(
        site,
        "PythonBundle",
        "b",
        dependencies=dependencies,
        exts_list=[("torchtext", "0.14.1", {"checksums": [checksum]})],
    )
    assert_built(site.eb(recipe, HOOKS, "--enforce-checksums"))
    assert sum("sha256" in change for change in saved_report(site, "b")["changes"]) == 2
