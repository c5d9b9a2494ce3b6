"""What an unattended `site` must get right: odd trees, baselines, waivers, blame and what-if."""

import json
import os
import shutil
import time
from xml.etree import ElementTree

import pytest

from lab import defines, rpath, run, uses, write
from module_site import ModuleSite, causes, statuses


@pytest.fixture
def site(lab):
    return ModuleSite(lab)


def with_a_user(site, *needs, **options):
    """The program of bar/1 uses the library of foo/1."""
    library = site.library("foo/1", "libfoo.so", defines("f"))
    site.program("bar/1", uses("f"), library), site.module("foo/1"), site.module("bar/1", *needs, **options)
    return library


def test_a_prerequisite_is_loaded_first_and_what_is_no_module_is_left_out(either):
    with_a_user(either, text='prereq("foo/1")' if either.is_lmod else "prereq foo/1")
    write(either.modules / ".modulecache", "#%Module5.3\n")
    if either.is_lmod:
        write(either.modules / "__old/1.lua", "error()"), write(either.modules / "bar/.version.old", "#%Module\n")
    assert statuses(either.report()) == {"foo/1": "ok", "bar/1": "ok"}


def test_forbidden_modules_variants_and_sourced_files(lab):
    site = ModuleSite(lab, "environment-modules")
    for name in ("banned/1", "hidden/1"):
        site.module(name)
    write(site.modules / ".modulerc", "#%Module\nmodule-forbid banned/1\nmodule-hide --hard hidden/1\n")
    site.module("varied/1", text="variant flavour plain fancy")
    site.module("opener/1", text=f"source {write(lab.home / 'common.tcl', f'module use {lab.home}/more')}")
    site.module("behind/1", folder=lab.home / "more")
    report = site.report()
    assert {name for name, status in statuses(report).items() if status == "skipped"} == {"banned/1", "hidden/1"}
    assert [statuses(report)[name] for name in ("varied/1", "behind/1")] == ["ok", "ok"]
    assert report["findings"] == [] and "denied" in report["skipped"][0]
    assert "withholds" in site.survey("--format=junit").stdout


def test_a_directory_that_only_two_modules_together_open(lab, either):
    with_a_user(either, folder=lab.home / "both")
    for one, other in ("ab", "ba"):
        lua = f'if isloaded("{other}") then prepend_path("MODULEPATH", "{lab.home}/both") end'
        either.module(
            f"{one}/1", text=lua if either.is_lmod else f"if {{[is-loaded {other}]}} {{module use {lab.home}/both}}"
        )
    assert statuses(either.report())["bar/1"] == "broken"


def test_a_baseline_hides_no_new_cause_in_a_broken_module(lab, either):
    with_a_user(either, "foo/1")
    lab.program("apps/bar/1/bin/helper", uses("h"), either.library("foo/1", "libhelp.so", defines("h")))
    either.library("foo/1", "libhelp.so")
    nightly = ["--baseline", lab.home / "last.json", "--report", lab.home / "last.json"]
    assert [either.survey(*nightly).returncode for _ in range(2)] == [1, 0]
    either.library("foo/1", "libfoo.so")
    assert either.survey(*nightly).returncode == 1


def test_a_tree_that_vanishes_is_an_error_and_nothing_in_it_is_mended(lab, either):
    with_a_user(either, folder=lab.home / "more")
    path = {"MODULEPATH": f"{either.modules}:{lab.home}/more"}
    either.survey("--report", lab.home / "last.json", **path)
    shutil.rmtree(lab.home / "more")
    report = either.report("--baseline", lab.home / "last.json", **path)
    assert causes(report) == [("missing-installation", "", ["bar/1"])]
    assert (report["mended"], report["gone"], report["findings"][0]["new"]) == ([], ["bar/1"], True)
    junit = either.survey("--baseline", lab.home / "last.json", "--format=junit", **path)
    assert (junit.returncode, ElementTree.fromstring(junit.stdout).find("testsuite").get("failures")) == (1, "1")


def test_a_version_named_default_is_a_module_and_a_link_of_that_name_is_not(either):
    either.module("tool/default")
    file = either.module("other/1")
    file.with_name("default").symlink_to(file.name)
    assert statuses(either.report()) == {"tool/default": "ok", "other/1": "ok"}


def test_a_waiver_for_a_package_and_one_that_it_was_built_with(lab, either):
    with_a_user(either)
    row = '[[waive]]\ncode = "missing-library"\npackage = "bar"\nversions = "{}"\nreason = "r"\n'
    for versions, status in (("1", "ok"), ("2", "broken")):
        assert statuses(either.report("--config", write(lab.home / "s.toml", row.format(versions))))["bar/1"] == status
    built = run(
        "torchhooks",
        "audit",
        either.prefix("bar/1"),
        "--format=json",
        "--config",
        write(lab.home / "s.toml", row.partition("package")[0] + 'reason = "r"'),
        **either.variables,
    )
    write(either.prefix("bar/1") / "easybuild/torchhooks-report.json", built.stdout)
    assert statuses(either.report())["bar/1"] == "ok"


def test_a_module_whose_directories_have_been_emptied(lab):
    site = ModuleSite(lab)
    library = site.library("purged/1", "libx.so")
    write(site.prefix("purged/1") / "easybuild/purged.eb", ""), (site.prefix("purged/1") / "lib64").symlink_to("lib")
    write(site.prefix("bundle/1") / "easybuild/bundle.eb", "")
    site.module("purged/1"), site.module("bundle/1", text=f'setenv("EBROOTBUNDLE", "{site.prefix("bundle/1")}")')
    assert statuses(site.report())["purged/1"] == "ok"
    library.unlink()
    report = site.report()
    assert (statuses(report)["purged/1"], statuses(report)["bundle/1"]) == ("broken", "ok")
    assert "holds no file" in report["findings"][0]["message"]


def test_a_prefix_with_only_an_empty_lib_is_broken_if_the_baseline_shows_that_it_had_files(lab):
    site, baseline = ModuleSite(lab), lab.home / "last.json"
    library = site.library("purged/1", "libx.so")
    site.module("purged/1")
    site.report("--report", baseline)
    library.unlink()
    assert [finding["severity"] for finding in site.report()["findings"]] == ["warning"]
    assert statuses(site.report("--baseline", baseline))["purged/1"] == "broken"


def test_a_library_that_leaves_mpi_to_its_user(either):
    either.library("mpi/1", "libmpi.so", defines("MPI_Barrier")), either.module("mpi/1")
    either.library("fft/1", "libfft_mpi.so", uses("MPI_Barrier")), either.module("fft/1", "mpi/1")
    assert either.report()["findings"] == []


def test_a_library_that_leaves_the_cxx_runtime_to_its_user(site):
    site.library("gcc/1", "libstdc++.so.6", defines("_ZSt4coutv")), site.module("gcc/1")
    site.library("nnp/1", "libnnp.so", uses("_ZSt4coutv", "gsl_rng"), site.library("gcc/1", "libgcc_s.so.1"))
    site.module("nnp/1", "gcc/1")
    site.library("gcc/1", "libgcc_s.so.1")  # a newer time stamp alone is no reason to blame it
    assert statuses(site.report())["nnp/1"] == statuses(site.report("--confirm"))["nnp/1"] == "ok"


def test_what_removing_a_module_breaks_and_what_it_broke(either):
    library = with_a_user(either, "foo/1")
    either.program("direct/1", uses("f"), library, rpath(library.parent)), either.module("direct/1")
    either.library("other/1", "libfoo.so"), either.module("other/1")  # a copy without the symbol
    foreseen = either.report("--without", "foo")
    assert set(statuses(either.report()).values()) == {"ok"}
    either.remove("foo/1"), either.file("foo/1").unlink()
    after = either.report()
    assert statuses(foreseen) == statuses(after) == {"bar/1": "unloadable", "direct/1": "broken", "other/1": "ok"}
    for report in (foreseen, after):
        assert ("missing-library", "foo/1", ["direct/1"]) in causes(report) and "other/1" not in str(report["findings"])
    assert either.survey("--without", "absent").returncode == 2


def test_a_lost_library_that_may_be_a_modules_or_the_systems(site):
    site.library("bundle/1", "libkept.so")
    lost = site.library("bundle/1", "libextra.so", defines("f"))
    site.program("app/1", uses("f"), lost), site.module("bundle/1"), site.module("app/1", "bundle/1")
    time.sleep(0.02), lost.unlink()
    report = site.report()
    assert "the system, or bundle/1" in report["findings"][0]["message"] and report["rebuild"] == []


def test_the_report_says_how_it_was_made(site):
    with_a_user(site, "foo/1")
    made = json.loads(site.survey("bar", "--cuda-cc", "8.0", "--format=json").stdout)["made"]
    assert (made["options"], made["modules"]) == (["--cuda-cc 8.0"], ["bar"]) and made["host"] and made["time"]


def test_a_prefix_that_is_not_utf_8(lab, site):
    prefix = site.library("caf\udce9/1", "libx.so", uses("f"), lab.library("away/libgone.so", defines("f"))).parents[1]
    write(prefix / "easybuild/x.eb", "name = 'x'")
    site.file("x").write_bytes(os.fsencode(f'setenv("EBROOTX", "{prefix}")'))
    text = site.survey("--report", lab.home / "report.json").stdout
    assert causes(json.loads((lab.home / "report.json").read_text())) == [("missing-library", "x", ["x"])]
    (command,) = (line for line in text.splitlines() if "eb --rebuild" in line)
    assert run("bash", "-c", command.partition("&& eb")[0], cwd=lab.home).returncode == 0
    assert (lab.home / "torchhooks-rebuild/x/x.eb").exists() and "caf\\xe9" in site.survey("--format=html").stdout
    assert statuses(site.report(LD_LIBRARY_PATH=lab.home / "away")) == {"x": "ok"}


def test_a_module_that_lmod_denies_is_skipped(site):
    write(site.modules / ".modulerc.lua", 'if forbid then forbid{name="secret/1"} end')
    site.module("secret/1", text='LmodError("Access to secret/1 is denied")')  # as Lmod 8.7.50 would, for an older one
    assert statuses(site.report()) == {"secret/1": "skipped"}
