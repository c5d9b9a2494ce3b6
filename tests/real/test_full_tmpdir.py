"""A TMPDIR with almost no space is never held against the software."""

import json
import shlex
import sys

import pytest

from exercising import NATIVE, USES_TWICE, settings_with
from lab import run
from module_site import ModuleSite, statuses


def report_with(lab, kilobytes, *arguments, **variables):
    (lab.home / "tmp").mkdir(exist_ok=True)
    mount = f"mount -t tmpfs -o size={kilobytes}k none {lab.home}/tmp"
    if run("unshare", "-rm", "sh", "-c", mount).returncode:
        pytest.skip("this machine allows no mount namespace")
    command = shlex.join(map(str, [sys.executable, "-m", "torchhooks", *arguments, "--format=json"]))
    result = run("unshare", "-rm", "sh", "-c", f"{mount} && {command}", TMPDIR=lab.home / "tmp", **variables)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def blames_only_tmpdir(report):
    found = report["findings"]
    return found and all(one.get("unchecked") and "TMPDIR" in one["message"] + one["fix"] for one in found)


def test_loading_needs_no_space_unless_the_module_file_does(lab):
    site = ModuleSite(lab)
    for name in "abc":
        site.program(f"{name}/1"), site.module(f"{name}/1", text='setenv("LONG", string.rep("x", 9000))')
    writes = 'local file = io.open(os.getenv("TMPDIR") .. "/own", "w") assert(file:write(string.rep("x", 99999)))'
    site.module("writes/1", text=writes)
    report = report_with(lab, 4, "site", "--jobs=1", **site.variables)
    assert statuses(report) == {"a/1": "ok", "b/1": "ok", "c/1": "ok", "writes/1": "unchecked"}
    assert blames_only_tmpdir(report)


@pytest.mark.parametrize("kilobytes", [4, 8, 12, 16, 40])
def test_exercises_are_unchecked(lab, kilobytes):
    site = ModuleSite(lab)
    packages = site.extension("fastop/1", "fastop", NATIVE).parents[1]
    site.module("fastop/1")
    config = ["--config", settings_with(lab.home, twice=USES_TWICE)]
    report = report_with(lab, kilobytes, "site", "--verify", *config, **site.variables)
    assert statuses(report) == {"fastop/1": "unchecked"} and blames_only_tmpdir(report), report
    report = report_with(lab, kilobytes, "verify", "--python", sys.executable, *config, PYTHONPATH=packages)
    assert blames_only_tmpdir(report), report
