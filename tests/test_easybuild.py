"""The hooks under real EasyBuild. tests/real/test_easybuild_builds.py has the longer builds."""

import json
import re
from pathlib import Path

import pytest

import provision
from cmake_project import ops
from easybuild_site import (
    HOOKS,
    RE2,
    WITH_GLOO,
    add_cmake_source,
    add_probe,
    assert_built,
    assert_stopped,
    count_a,
    easyconfig,
    make_site,
    saved_report,
    stocked_site,
)
from lab import cli_json, write

both_releases = pytest.mark.parametrize("site", ["5.4", pytest.param("4.9", marks=pytest.mark.real)], indirect=True)


@pytest.fixture
def site(request, lab, standins):
    return stocked_site(lab.home / "site", standins, getattr(request, "param", "5.4"))


@both_releases
@pytest.mark.real
def test_a_bundles_extension_is_broken_without_the_hooks_and_cured_with_them(site):
    recipe = easyconfig(site, "PythonBundle", "text", builddependencies=RE2, exts_list=[("minitext", "1.0")])
    assert site.eb(recipe).returncode != 0
    (log,) = site.home.glob("tmp/*/easybuild-text-*.log")
    assert ["uses abseil" in each["message"] for each in cli_json("explain", log)["findings"]] == [True]
    assert_built(site.eb(recipe, HOOKS))
    assert count_a(site, "text") == "3"
    report = saved_report(site, "text")
    assert (report["checked"], report["findings"]) == (1, []) and "re2::re2" in report["changes"][0]
    for option in ("--module-only", "--skip", "--sanity-check-only"):
        result = site.eb(recipe, HOOKS, option, "--rebuild")
        assert_built(result)
        assert "1 ELF file checked: 0 errors" in result.stdout and "bare link name" not in result.stdout


@both_releases
def test_a_bundle_stops_at_its_first_broken_extension(site):
    later = add_probe(site, "later")
    recipe = easyconfig(
        site, "PythonBundle", "b", dependencies=WITH_GLOO, exts_list=[("minigloo", "1.0"), ("later", "1.0")]
    )
    result = site.eb(recipe, HOOKS)
    assert_stopped(result, "underlinked")
    assert not later.exists() and not site.module_file("b").exists()
    report = json.loads(Path(re.search(r"the report is in (\S+)", result.stdout)[1]).read_text())
    assert report["findings"][0]["symbols"] == ["_ZN4gloo7barrierEi"]


@both_releases
def test_a_dry_run_shows_the_plan_and_writes_nothing(site):
    dependencies = [("Python", "3"), ("PyTorch", "2.6.0"), ("CUDA", "12.4.0")]
    add_probe(site, "kernels", "kernel.cu")
    extensions = [("minitext", "1.0"), ("kernels", "1.0")]
    recipe = easyconfig(site, "PythonBundle", "b", dependencies=dependencies, exts_list=extensions)
    result = site.eb(recipe, HOOKS, "-x", "--cuda-compute-capabilities=8.0,9.0")
    assert_built(result)
    assert "kernels 1.0\n    would set TORCH_CUDA_ARCH_LIST=8.0;9.0+PTX" in result.stdout
    assert result.stdout.count("would set") == 1
    assert not (site.home / "software/b").exists()


def test_misspelt_settings_are_refused_before_any_build(site):
    record = add_probe(site, "probe")
    good = easyconfig(site, "PythonBundle", "good", exts_list=[("probe", "1.0")])
    bad = easyconfig(site, "Bundle", "bad", local_torchhooks={"mdoe": "warn"})
    settings = str(write(site.home / "settings.toml", "[cures]\nglue = false"))
    for result, nearest in (
        (site.eb(good, bad, HOOKS), "mode"),
        (site.eb(good, HOOKS, TORCHHOOKS_CONFIG=settings), "gloo"),
    ):
        assert (
            result.returncode != 0 and f"did you mean '{nearest}'" in result.stdout and "Traceback" not in result.stdout
        )
    assert not record.exists()


@both_releases
def test_a_sites_hooks_run_too_and_any_failure_is_explained(site):
    own = "def pre_fetch_hook(self, *args, **kwargs):\n    print('the site ran')\n"
    hooks = write(
        site.home / "hooks.py", own + "from torchhooks.easybuild import chain_hooks\nchain_hooks(globals())\n"
    )
    sources = add_cmake_source(site, "old", ops("m"), "#include <string>\nstd::string_view text;")
    result = site.eb(easyconfig(site, "CMakeMake", "old", sources=sources), f"--hooks={hooks}")
    assert_stopped(result, "cxx-standard")
    assert "the site ran" in result.stdout


def test_the_hooks_file_says_how_to_install_the_missing_package(lab):
    site = make_site(lab.home / "site", "4.9")
    result = site.eb(
        easyconfig(site, "Bundle", "b"), "--hooks=torchhooks.py", cwd=provision.CHECKOUT / "hooks", PYTHONPATH=""
    )
    assert result.returncode != 0 and "-m pip install" in result.stdout and "Traceback" not in result.stdout


def test_a_method_that_this_easybuild_lacks_is_named_at_the_start(site):
    removal = (
        "from easybuild.framework.extension import Extension\ndel Extension.prerun, Extension.pre_install_extension\n"
    )
    hooks = write(
        site.home / "hooks.py", removal + "from torchhooks.easybuild import chain_hooks\nchain_hooks(globals())"
    )
    result = site.eb(easyconfig(site, "Bundle", "b", sanity_check_paths={}), f"--hooks={hooks}")
    assert_built(result)
    assert result.stdout.index("Extension.pre_install_extension, needed for") < result.stdout.index("== processing")
    assert [each["code"] for each in saved_report(site, "b")["findings"]] == ["unsupported-tool"]
