"""The stages of a build, and the table of early checks."""

import importlib

import pytest

from cmake_project import Project, ops
from torchhooks.building.stages import Stage
from torchhooks.knowledge import table
from torchhooks.settings.layers import Settings


def test_the_report_has_the_seconds_of_each_stage_in_order(lab):
    project = Project(lab.home / "project", ops(""), "int answer() { return 42; }")
    assert project.build().returncode == 0
    seconds = project.report["seconds"]
    stages = ["start", "dependencies", "plan", "configure", "link-lines", "compile-first", "after-link", "after-build"]
    assert list(seconds) == stages
    assert seconds["configure"] > 0 and seconds["link-lines"] > 0  # these ran in processes of the build


@pytest.mark.parametrize("row", table("early_checks")["checks"], ids=lambda row: row["function"])
def test_an_early_checks_row_names_a_function_a_stage_and_a_switch_of_the_settings(row):
    module, _, function = f"torchhooks.building.early_checks.{row['function']}".rpartition(".")
    assert callable(getattr(importlib.import_module(module), function)) and Stage(row["stage"])
    if "switch" in row:
        assert not Settings().layered({"checks": {row["switch"]: False}}, "a test").check(row["switch"])
