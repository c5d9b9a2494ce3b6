"""The stages of a build, and the table of early checks."""

from cmake_project import Project, ops


def test_the_report_has_the_seconds_of_each_stage_in_order(lab):
    project = Project(lab.home / "project", ops(""), "int answer() { return 42; }")
    assert project.build().returncode == 0
    seconds = project.report["seconds"]
    assert list(seconds) == ["dependencies", "plan", "configure", "link-lines", "after-link", "after-build"]
    assert seconds["configure"] > 0 and seconds["link-lines"] > 0  # these ran in processes of the build
