"""Each row of the severity table holds in a real `eb` build and for each command."""

import itertools
import json
import os
import shutil

import pytest

from easybuild_site import HOOKS, easyconfig, stocked_site
from lab import cli, defines, distribution, uses, write
from module_site import PACKAGES, ModuleSite
from python_site import OPENS
from torchhooks.findings.severity import Effect, Grade, Occasion, Role, severity_of

GUARDED = "try:\n    from . import m\nexcept ImportError:\n    pass"
_RISC_V = (243).to_bytes(2, "little")


def required_file_fails(venv):
    venv.module("p/m", uses("f"), venv.gone())
    venv.package("p", "from . import m")


def binary_is_damaged(venv):
    os.truncate(venv.module("p/m"), 5000)
    venv.package("p", "from . import m")


def file_of_unknown_role_fails(venv):
    venv.module("p/m", uses("f"), venv.gone())
    venv.package("p", GUARDED)


def python_saves_the_file(venv):
    elsewhere = venv.lab.library("elsewhere/libgone.so", defines("f"))
    venv.module("p/m", uses("f"), venv.gone())
    venv.package("p", f"{OPENS}ctypes.CDLL({str(elsewhere)[::-1]!r}[::-1])\n{GUARDED}")


def healthy(venv, source=""):
    venv.module("p/m")
    venv.package("p", f"from . import m\n{source}")


def plugin_lacks_a_dependency(venv):
    healthy(venv)
    venv.library("p/plugins/transport_mpi.so.1", uses("f"), venv.gone("libmpi.so.999"))


def stray_program_lacks_a_dependency(venv):
    healthy(venv)
    venv.lab.program(venv.folder / "p/bin/test_shim", uses("f"), venv.library("p/lib/libcore.so", defines("f")))


def directory_cannot_be_read(venv):
    healthy(venv)
    (venv.folder / "p/lib").symlink_to("/not/mounted")


def import_never_ends(venv):
    healthy(venv, "import time\ntime.sleep(99 * ('torchhooks-trial' in open('/proc/self/cmdline').read()))")


def import_needs_a_gpu(venv):
    healthy(venv, "raise RuntimeError('Found no NVIDIA driver on your system')")


def file_is_for_another_machine(venv):
    healthy(venv)
    data = (library := venv.library("p/libriscv.so")).read_bytes()
    library.write_bytes(data[:18] + _RISC_V + data[20:])


# The situation, then the result in a build, without the trial, with it, and from the doctor.
TABLE = [
    (required_file_fails, "error", "error", "error", "error"),
    (binary_is_damaged, "error", "error", "error", "error"),
    (file_of_unknown_role_fails, "warning", "warning that names --confirm", "warning", "warning"),
    (python_saves_the_file, "clean", "warning that names --confirm", "clean", "clean"),
    (plugin_lacks_a_dependency, "note", "note", "note", "note"),
    (stray_program_lacks_a_dependency, "note", "note", "note", "note"),
    (directory_cannot_be_read, "unchecked warning", "unchecked error", "unchecked error", "unchecked error"),
    (import_never_ends, "unchecked warning", "clean", "unchecked error", "unchecked error"),
    (file_is_for_another_machine, "skipped", "skipped", "skipped", "skipped"),
    # The doctor was asked why this very import fails.
    (import_needs_a_gpu, "skipped", "clean", "skipped", "error"),
]


def results(report):
    found = ["note"] * len(report["notes"]) + ["skipped"] * len(report["skipped"])
    for each in report["findings"]:
        is_unchecked = each["code"] == "not-audited" and each["unchecked"] and report["unchecked"] == 1
        found.append(
            "unchecked " * is_unchecked + each["severity"] + " that names --confirm" * ("--confirm" in each["message"])
        )
    return " and ".join(found) or "clean"


@pytest.fixture
def settings(lab):
    return write(lab.home / "settings.toml", "trial_seconds = 4")


def make_wheel(venv, situation):
    situation(venv)
    distribution(venv.folder, "p", "1", *(path for path in (venv.folder / "p").rglob("*") if path.is_file()))


@pytest.mark.parametrize(
    "row",
    [*TABLE[:3], *(pytest.param(row, marks=pytest.mark.real) for row in TABLE[3:])],
    ids=lambda row: row[0].__name__,
)
def test_the_commands(lab, venv, settings, row):
    situation, _, plain, confirmed, from_the_doctor = row
    make_wheel(venv, situation)
    site = ModuleSite(lab)
    site.module("p/1", prefix=venv.prefix, text=f'setenv("EBROOTP", "{venv.prefix}")')
    audit = ["audit", venv.prefix, "--python", venv.python]
    for command, expected in (
        (audit, plain),
        ([*audit, "--confirm"], confirmed),
        (["site"], plain),
        (["site", "--confirm"], confirmed),
        (["doctor", "p", "--python", venv.python], from_the_doctor),
    ):
        limit = ["--config", settings] * (situation is import_never_ends)
        done = cli(*command, *limit, "--format", "json", TORCHHOOKS_MODE="warn", **site.variables)
        assert (results(json.loads(done.stdout)), done.returncode) == (expected, "error" in expected), command


@pytest.mark.real
@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0].__name__)
def test_a_build(lab, venv, standins, settings, row):
    situation, expected, *_ = row
    make_wheel(venv, situation)
    site = stocked_site(lab.home / "site", standins)
    if situation is import_never_ends:
        site.environment["TORCHHOOKS_CONFIG"] = str(settings)
    target = f"%(installdir)s/{PACKAGES}"
    recipe = easyconfig(
        site,
        "Bundle",
        "p",
        dependencies=[("Python", "3"), ("PyTorch", "2.6.0")],
        postinstallcmds=[f"mkdir -p {target} && {shutil.which('cp')} -a {venv.folder}/. {target}"],
        modextrapaths={"PYTHONPATH": PACKAGES},
    )
    done = site.eb(recipe, HOOKS)
    report = json.loads((site.home / "software/p/1.0/easybuild/torchhooks-report.json").read_text())
    assert (results(report), done.returncode != 0) == (expected, expected == "error"), done.stdout
    assert f" {int('unchecked' in expected)} unchecked" in done.stdout


def test_only_evidence_of_a_required_files_failure_stops_a_build():
    for effect, grade, role in itertools.product(Effect, Grade, Role):
        fails = (
            effect in (Effect.PREVENTS_LOADING, Effect.FAILS_LATER)
            and grade is not Grade.GUESSED
            and role is Role.REQUIRED
        )
        errors = {occasion for occasion in Occasion if severity_of(effect, grade, role, occasion) == "error"}
        assert errors == (
            {Occasion.BUILD, Occasion.COMMAND} if fails else {Occasion.COMMAND} if effect is Effect.UNCHECKED else set()
        )
