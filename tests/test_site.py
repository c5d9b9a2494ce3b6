"""Planted faults under both real module tools. The oracle loads each module, and runs or imports its software."""

import json
import os
import shutil
import sys
from xml.etree import ElementTree

import pytest

from lab import cli, defines, run, runpath, uses, write
from module_site import ModuleSite, causes, statuses
from python_site import constructor


@pytest.fixture
def site(lab):
    return ModuleSite(lab)


def assert_agrees(site, report):
    assert statuses(report) == {name: site.really(*name.split()) for name in statuses(report)}


@pytest.mark.real
def test_planted_faults_their_origins_and_the_order_that_mends_them(either):
    site, symbol, soname = either, ["old"], ["libz9.so.1"]
    lib = {name: site.prefix(f"{name}/1") / "lib" for name in ("foo", "z9", "mid", "cut")}
    builds = {
        "foo/1": ([], lambda: site.library("foo/1", "libfoo.so", defines(*symbol, "kept"))),
        "z9/1": ([], lambda: site.library("z9/1", soname[0], defines("z"))),
        "cut/1": ([], lambda: site.library("cut/1", "libcut.so", defines("c"))),
        "exta/1": (["foo/1"], lambda: site.extension("exta/1", "exta", uses(*symbol), lib["foo"] / "libfoo.so")),
        "extb/1": (["exta/1"], lambda: site.package("extb/1", "extb", "import exta")),
        "guarded/1": (["exta/1"], lambda: site.package("guarded/1", "g", "try: import exta\nexcept ImportError: pass")),
        "spared/1": (["foo/1"], lambda: site.program("spared/1", uses("kept"), lib["foo"] / "libfoo.so")),
        "mid/1": (
            ["z9/1"],
            lambda: site.library("mid/1", "libmid.so", uses("z") + defines("m"), lib["z9"] / soname[0]),
        ),
        "app/1": (
            ["mid/1"],
            lambda: site.program("app/1", uses("m", "z"), lib["mid"] / "libmid.so", lib["z9"] / soname[0]),
        ),
        "top/1": (["mid/1"], lambda: site.program("top/1", uses("m"), lib["mid"] / "libmid.so")),
        "user/.1": (["cut/1"], lambda: site.program("user/.1", uses("c"), lib["cut"] / "libcut.so")),
    }

    def build(*names):
        for name in names:
            shutil.rmtree(site.prefix(name), ignore_errors=True)
            builds[name][1]()
            site.module(name, *builds[name][0])

    build(*builds)
    assert set(statuses(site.report()).values()) == {"ok"}
    symbol[0], soname[0] = "new", "libz9.so.2"
    build("foo/1", "z9/1")
    os.truncate(lib["cut"] / "libcut.so", 100)
    report = site.report()
    assert_agrees(site, report)
    assert causes(report) == [
        ("missing-library", "z9/1", ["app/1", "mid/1", "top/1"]),
        ("undefined-symbol", "foo/1", ["exta/1", "extb/1"]),
        ("unreadable-file", "cut/1", ["cut/1", "user/.1"]),
    ]
    assert report["rebuild"] == ["cut/1", "exta/1", "mid/1", "app/1"]
    assert causes(site.report("--confirm")) == causes(report)
    build(*report["rebuild"])
    mended = site.report()
    assert set(statuses(mended).values()) == {"ok"} and mended["rebuild"] == []
    assert_agrees(site, mended)


def test_a_hierarchy_with_one_name_in_two_branches(lab, either):
    for version in "12":
        library = either.library(f"gcc/{version}", "librt9.so", defines(f"v{version}"))
        either.module(f"gcc/{version}", opens=lab.home / f"gcc{version}")
        either.module(f"bundle/{version}", f"gcc/{version}")
        either.module("mpi/1", folder=lab.home / f"gcc{version}", opens=lab.home / f"mpi{version}")
    either.program("deep/1", uses("v2"), library)
    either.program("wrong/1", uses("v2"), library)
    either.module("deep/1", folder=lab.home / "mpi2")
    either.module("wrong/1", folder=lab.home / "mpi1")
    found = statuses(either.report())
    assert {"gcc/1 mpi/1", "gcc/2 mpi/1", "bundle/1"} < found.keys()
    assert found["deep/1"] == either.really("gcc/2", "mpi/1", "deep/1") == "ok"
    assert found["wrong/1"] == either.really("gcc/1", "mpi/1", "wrong/1") == "broken"
    assert statuses(either.report("deep")) == {"deep/1": "ok"}


@pytest.mark.real
def test_modules_that_do_not_load_cost_the_others_nothing(lab, either):
    either.module("garbled/1", text="nonsense(")
    either.module("above/1", "garbled/1")
    either.module("orphan/1", "removed/2")
    either.module("hangs/1", text="while true do end" if either.is_lmod else "while {1} {}")
    either.file("dangling/1").parent.mkdir()
    either.file("dangling/1").symlink_to("/nowhere")
    write(either.modules / "README", "no module")
    either.program("well/1")
    either.module("well/1")
    report = either.report("--config", write(lab.home / "settings.toml", "trial_seconds = 4"))
    assert [name for name, status in statuses(report).items() if status != "unloadable"] == ["well/1"]
    assert [(origin, affects) for _, origin, affects in causes(report)] == [
        ("dangling/1", ["dangling/1"]),
        ("garbled/1", ["above/1", "garbled/1"]),
        ("hangs/1", ["hangs/1"]),
        ("orphan/1", ["orphan/1"]),
    ]
    assert report["checked"] == 1 and "install removed/2 again" in json.dumps(report)


def test_a_library_that_the_system_lost_is_one_cause_and_a_plugin_is_none(lab, site):
    gone = lab.library("system/libgone.so.1")
    site.program("a/1", "", gone)
    site.library("b/1", "libb.so", "", gone)
    site.program("host/1", "#include <dlfcn.h>\nvoid *f(void) { return dlopen(0, 0); }")
    site.library("host/1", "libplugin.so", uses("of_some_host"), gone)
    for name in ("a/1", "b/1", "host/1"):
        site.module(name)
    report = site.report()
    assert causes(report) == [("missing-library", "", ["a/1", "b/1"])] and report["rebuild"] == ["a/1", "b/1"]


def test_a_module_that_hides_anothers_library_breaks_only_those_that_load_both(site):
    good = site.library("good/1", "libdep.so", defines("f"))
    site.library("old/1", "libdep.so")
    site.extension("ext/1", "ext", uses("f"), good, runpath(good.parent))
    site.package("both/1", "both", "import ext")
    site.package("later/1", "later", "import both")
    for name, *needs in (["good/1"], ["old/1"], ["ext/1"], ["both/1", "ext/1", "old/1"], ["later/1", "both/1"]):
        site.module(name, *needs)
    report = site.report()
    assert_agrees(site, report)
    assert causes(report) == [("shadowed-library", "old/1", ["both/1", "later/1"])] and report["rebuild"] == ["both/1"]


@pytest.mark.parametrize("lost", ["lib/libdep.so.1", ""])
def test_what_a_module_has_lost_is_mended_by_rebuilding_it(site, lost):
    site.program("app/1", uses("f"), site.library("dep/1", "libdep.so.1", defines("f")))
    recipe = write(site.prefix("dep/1") / "easybuild/dep 1.eb", "")
    site.module("dep/1")
    site.module("app/1", "dep/1")
    run("rm", "-r", site.prefix("dep/1") / lost)
    report = site.report("app")
    assert [each[1:] for each in causes(report)] == [("dep/1", ["app/1"])] and report["rebuild"] == ["dep/1"]
    (command,) = report["commands"]
    assert command.endswith(f"/{recipe.name}'" if lost else "# by hand: dep/1") and str(recipe) not in command


def test_what_only_the_trial_sees_and_scripts(site):
    site.extension("crash/1", "crash", constructor("raise(SIGSEGV)"))
    site.package("above/1", "above", "import crash")
    site.package("pure/1", "pure", "import absent")
    write(site.prefix("script/1") / "bin/tool", "#!/usr/bin/python1\n").chmod(0o755)
    for name, *needs in (["crash/1"], ["above/1", "crash/1"], ["pure/1"], ["script/1"]):
        site.module(name, *needs)
    assert causes(site.report()) == [("missing-dependency", "script/1", ["script/1"])]
    report = site.report("--confirm")
    assert_agrees(site, report)
    assert ("crash", "crash/1", ["above/1", "crash/1"]) in causes(report) and "above/1" not in report["rebuild"]


def test_another_system_image_under_the_same_software(lab, site):
    site.program("app/1", uses("f"), site.library("dep/1", "libdep.so", defines("f")))
    site.program("maths/1", "", "-lm")
    for name, *needs in (["dep/1"], ["app/1", "dep/1"], ["maths/1"]):
        site.module(name, *needs)
    for line in run("ldd", site.prefix("app/1") / "bin/tool").stdout.splitlines():
        for path in (word for word in line.split() if word.startswith(("/lib", "/usr/lib"))):
            (lab.home / f"image{path}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, lab.home / f"image{path}")
    assert causes(site.report("--root", lab.home / "image")) == [("missing-library", "maths/1", ["maths/1"])]
    assert causes(site.report()) == []


def test_a_baseline_and_junit(lab, site):
    gone = lab.library("system/libgone.so.1")
    for name in ("was/1", "mends/1"):
        site.program(name, "", gone)
        site.module(name)
    assert site.survey("--report", lab.home / "then.json").returncode == 1
    site.program("mends/1")
    quiet = site.survey("--baseline", lab.home / "then.json")
    assert quiet.returncode == 0 and "Mended: mends/1" in quiet.stdout and "error[" not in quiet.stdout
    site.program("<new>&/1", "", gone)
    site.module("<new>&/1")
    result = site.survey("--baseline", lab.home / "then.json", "--format", "junit")
    cases = {
        case.get("name"): [each.tag for each in case] for case in ElementTree.fromstring(result.stdout).iter("testcase")
    }
    assert result.returncode == 1 and cases == {"<new>&/1": ["failure"], "was/1": ["skipped"], "mends/1": []}


def test_a_waiver_for_one_module(lab, site):
    for name in ("a/1", "b/1"):
        site.program(name, "", lab.library("system/libgone.so.1"))
        site.module(name)
    settings = write(lab.home / "s.toml", '[[waive]]\ncode = "missing-library"\nfile = "*/a/1/*"\nreason = "r"')
    assert statuses(site.report("--config", settings)) == {"a/1": "ok", "b/1": "broken"}


def test_what_the_caller_has_loaded_has_no_say(lab, either):
    either.program("app/1", uses("f"), either.library("dep/1", "libdep.so", defines("f")))
    either.module("dep/1")
    either.module("app/1")
    tool = either.variables["LMOD_CMD"] or either.variables["MODULES_CMD"]
    script = f'eval "$({tool} bash load dep/1)"; {sys.executable} -m torchhooks site'
    said = run("bash", "-c", script, **either.variables).stdout
    assert "2 modules: 1 ok, 1 broken" in said and "exists  in dep/1" in said


def test_bad_input(lab, site):
    def complaint(*arguments, **variables):
        result = site.survey(*arguments, **variables)
        assert result.returncode == 2
        return result.stderr

    assert "no module on MODULEPATH" in complaint()
    site.program("a/1")
    site.module("a/1")
    assert "LMOD_CMD" in complaint(LMOD_CMD="")
    assert "no module matches b*" in complaint("b*")
    assert "not a JSON report" in complaint(
        "--baseline", write(lab.home / "b.json", cli("audit", lab.home, "--format=json").stdout)
    )
    assert "--cache" in complaint("--cache", "/dev/null/x")
    assert "sbatch" in complaint("--slurm", PATH=lab.home)


def test_a_module_file_that_has_lost_its_library_path(site):
    site.program("app/1", uses("f"), site.library("dep/1", "libdep.so", defines("f")))
    site.module("app/1", "dep/1")
    write(site.file("dep/1"), f'setenv("EBROOTDEP", "{site.prefix("dep/1")}")')
    report = site.report()
    assert causes(report) == [("missing-library", "dep/1", ["app/1"])] and report["rebuild"] == ["dep/1"]
