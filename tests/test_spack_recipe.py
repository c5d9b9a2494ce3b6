"""The Spack adapter's logic that needs no Spack."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from lab import environment, only_error, uses
from torchhooks import UsageError
from torchhooks.auditing.reporting import report_on
from torchhooks.auditing.request import Request
from torchhooks.settings.layers import Settings
from torchhooks.spack.account import account_of
from torchhooks.spack.recipe import (
    clean_environment,
    first_named,
    recipe_settings,
    with_site_packages,
    without_inherited_list,
)


def test_the_packages_own_cuda_arch_comes_before_py_torchs():
    assert first_named(("90a", "80"), ("70",)) == ["90a", "80"]
    assert first_named(("none",), ("70",)) == ["70"]


def test_only_a_list_that_the_recipe_sets_is_its_own():
    variables = {"TORCH_CUDA_ARCH_LIST": "8.0", "PATH": "/bin"}
    assert without_inherited_list(variables, []) == {"PATH": "/bin"}
    assert without_inherited_list(variables, ["TORCH_CUDA_ARCH_LIST"]) == variables


def test_the_builds_library_path_is_not_the_users():
    assert "LD_LIBRARY_PATH" not in clean_environment({"LD_LIBRARY_PATH": "/view/lib"})


def test_a_package_that_extends_no_python_is_still_importable(tmp_path):
    own, other = (tmp_path / f"[a]/lib/python{version}/site-packages" for version in ("3.11", "3.9"))
    own.mkdir(parents=True)
    other.mkdir(parents=True)
    prefixes = [str(tmp_path / "[a]")]
    assert with_site_packages({"PYTHONPATH": "/first"}, prefixes, "3.11") == {"PYTHONPATH": f"/first:{own}"}
    assert with_site_packages({"PYTHONPATH": str(own)}, prefixes, "3.11") == {"PYTHONPATH": str(own)}
    assert with_site_packages({}, prefixes, "3.12") == {}


def test_every_line_of_a_long_finding_is_near_one_that_spack_takes_for_an_error(lab):
    module = lab.module("prefix/ext.so", uses(*(f"gone{index}" for index in range(20))))
    request = Request([str(module.parent)], environment(), Settings())
    (finding,) = report_on({"": request}, Settings(), "spack").findings
    finding = replace(finding, details=[("row", str(index)) for index in range(20)])
    lines = account_of([finding, finding], None).split("\n")
    marks = [index for index, line in enumerate(lines) if ": error" in line]
    assert sum(finding.fix in line for line in lines) == 2 and any("continued" in line for line in lines)
    assert all(any(abs(index - mark) <= 6 for mark in marks) for index in range(len(lines)))


def test_class_attributes_are_checked_settings():
    package = SimpleNamespace(name="p", torchhooks_waive=[{"code": "cuda-stub", "reason": "r"}])
    assert recipe_settings(Settings(), package).waivers[0].code == "cuda-stub"
    with pytest.raises(UsageError, match=r"recipe of p.*did you mean 'library'"):
        recipe_settings(Settings(), SimpleNamespace(name="p", torchhooks_targets={"x": {"libary": "y"}}))


def test_unresolved_libraries_and_fixes_in_spacks_terms(lab):
    module = lab.module("prefix/ext.so", "", lab.library("away/libvendor.so.1"))

    def report(**more):
        return report_on({"": Request([str(module.parent)], environment(), Settings(), **more)}, Settings(), "spack")

    assert "depends_on" in only_error(report(), "missing-library").fix
    assert report(may_be_absent=["libvendor.so*"]).findings == []
