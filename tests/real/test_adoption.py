"""What lets a site leave the hooks on: cure mode, waivers that stay with an installation, and `status`."""

import grp
import json
import os
import re
import stat

import pytest

from easybuild_site import HOOKS, assert_built, assert_stopped, count_a, easyconfig, saved_report, stocked_site
from lab import defines, rpath, uses, write
from small_site import EXAMPLES, LMOD
from torchhooks.shipped import shipped_path

pytestmark = pytest.mark.real


@pytest.fixture
def site(lab, standins):
    return stocked_site(lab.home / "site", standins)


def copying(site, name, file, folder="lib", **parameters):
    commands = [f"install -D {file} %(installdir)s/{folder}/{file.name}; echo >> {site.home / name}.built"]
    return easyconfig(site, "Bundle", name, postinstallcmds=commands, **parameters)


def paste_waiver(recipe, stopped):
    waiver = re.search(r"^  waive +(.*)", stopped.stdout, re.M)[1]
    recipe.write_text(recipe.read_text() + waiver.replace("...", "the host has it"))


def test_a_waiver_for_the_settings_comes_first_and_holds_for_one_package(lab, site):
    library = lab.library("libplugin.so", uses("ncclSend"), rpath("$ORIGIN"))
    recipe = copying(site, "my", library)
    keys = re.search(
        r"^  site .*\[\[waive\]\] with (.*) to the settings\n  waive ", site.eb(recipe, HOOKS).stdout, re.M
    )[1]
    settings = str(write(lab.home / "site.toml", f"waive = [{{{keys.replace('...', 'the host has it')}}}]"))
    assert_built(site.eb(recipe, HOOKS, TORCHHOOKS_CONFIG=settings))
    assert_stopped(site.eb(copying(site, "other", library), HOOKS, TORCHHOOKS_CONFIG=settings), "underlinked")


def test_cure_mode_cures_and_stops_nothing(lab, site):
    assert_built(site.eb(EXAMPLES / "easyconfigs/minitext.eb", HOOKS, TORCHHOOKS_MODE="cure"))
    assert count_a(site, "minitext") == "3" and saved_report(site, "minitext")["changes"]
    recipe = copying(site, "my", lab.library("libplugin.so", uses("ncclSend"), rpath("$ORIGIN")))
    assert_built(site.eb(recipe, HOOKS, TORCHHOOKS_MODE="cure"))
    assert [(found["severity"], found["would_stop"]) for found in saved_report(site, "my")["findings"]] == [
        ("warning", True)
    ]


def test_a_waiver_stays_with_its_installation_and_covers_no_new_fault(lab, site):
    library = lab.library("libplugin.so", uses("ncclSend") + defines("f"), rpath("$ORIGIN"))
    recipe = copying(site, "base", library)
    assert_stopped(stopped := site.eb(recipe, HOOKS), "underlinked")
    paste_waiver(recipe, stopped)
    assert_built(site.eb(recipe, HOOKS))
    program = lab.program("tool", uses("f"), library, rpath("$ORIGIN"))
    for name, below in (("middle", "base"), ("top", "middle")):
        paths = {"sanity_check_paths": {"files": ["bin/tool"], "dirs": []}}
        recipe = copying(site, name, program, "bin", dependencies=[("PyTorch", "2.6.0"), (below, "1.0")], **paths)
        assert_built(site.eb(recipe, HOOKS))
        assert [found["reason"] for found in saved_report(site, name)["findings"]] == ["the host has it"]
    prefix = site.home / "software/base/1.0"
    for command in (["audit", prefix], ["site", "base", "middle", "top", "--cache", lab.home / "cache"]):
        done = site.torchhooks(*command, "--format=json", LMOD_CMD=f"{LMOD}/lmod")
        assert (done.returncode, {found["severity"] for found in json.loads(done.stdout)["findings"]}) == (
            0,
            {"waived"},
        )
    lab.library(prefix / "lib/libplugin.so", uses("ncclSend", "ncclRecv"))
    findings = json.loads(site.torchhooks("audit", prefix, "--format=json").stdout)["findings"]
    assert [(found["severity"], found["symbols"]) for found in findings] == [
        ("error", ["ncclRecv"]),
        ("waived", ["ncclSend"]),
    ]


def test_a_stopped_build_that_is_finished_with_module_only_gets_its_permissions(lab, site):
    group = grp.getgrgid(os.getegid()).gr_name
    recipe = copying(site, "my", lab.library("libplugin.so", uses("ncclSend"), rpath("$ORIGIN")), group=group)
    assert_stopped(stopped := site.eb(recipe, HOOKS), "underlinked")
    paste_waiver(recipe, stopped)
    report = site.home / "software/my/1.0/easybuild/torchhooks-report.json"
    earlier = {**json.loads(report.read_text()), "changes": ["my: set A=1"], "device_sources": ["kernel.cu"]}
    report.write_text(json.dumps(earlier))
    assert_stopped(site.eb(recipe, HOOKS, "--module-only"), "cpu-only-build")
    assert_stopped(stopped := site.eb(recipe, HOOKS, "--module-only"), "cpu-only-build")
    recipe.write_text(recipe.read_text() + "\n")
    paste_waiver(recipe, stopped)
    assert_built(site.eb(recipe, HOOKS, "--module-only"))
    assert site.module_file("my").exists() and (site.home / "my.built").read_text() == "\n"
    assert not (site.home / "software/my/1.0/lib/libplugin.so").stat().st_mode & stat.S_IRWXO
    assert saved_report(site, "my")["changes"] == ["my: set A=1"]


def test_status_asks_eb(lab, site):
    def of_eb(**variables):
        done = site.torchhooks("status", "--format=json", EB_PYTHON=str(site.eb_python), **variables)
        eb = json.loads(done.stdout)["tools"][0]
        return done.returncode, eb["is_asked"], eb["has_hooks"], eb["mode"], eb["settings"]

    settings = str(write(lab.home / "site.toml", 'mode = "cure"'))
    forgetful = write(lab.home / "hooks.py", "from torchhooks.easybuild import chain_hooks\n")
    assert of_eb() == (0, False, False, "", [])
    hooks = str(shipped_path("hooks"))
    assert of_eb(EASYBUILD_HOOKS=hooks, TORCHHOOKS_CONFIG=settings) == (0, True, True, "cure", [settings])
    assert of_eb(EASYBUILD_HOOKS=str(forgetful)) == (1, True, False, "", [])
