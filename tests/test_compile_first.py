"""The risky sources come first. tests/real/test_order.py has the projects that must not be disturbed by that."""

import pytest

from counting import FEW, LATE, MAKE, NINJA, SOURCES, Counting, twice
from lab import write


@pytest.fixture
def project(lab):
    return Counting(lab.home)


@pytest.mark.parametrize("generator", [NINJA, MAKE])
def test_a_refused_flag_of_a_late_target_ends_the_build_at_once_with_a_tried_fix(project, generator):
    project.write(LATE + "target_compile_options(late PRIVATE -mvsx-of-another-processor)", late_c="int g;")
    result, compiled = project.supervised(generator)
    assert result.returncode != 0 and len(set(compiled)) <= FEW
    (finding,) = project.findings
    assert finding["tried"] is True and "take -mvsx-of-another-processor out of CMakeLists.txt" in finding["fix"]


def test_the_objects_are_the_same_and_each_is_compiled_once(project):
    write(project.home / "dependency/codec.h", "")
    more = f"{LATE}target_include_directories(core PRIVATE {project.home}/dependency)"
    project.write(more, late_c="int g;", part35_c="#include <codec.h>")
    assert project.plainly(NINJA)[0].returncode == 0
    plain = project.objects()
    result, compiled = project.supervised(NINJA)
    assert (result.returncode, project.findings, len(compiled), twice(compiled)) == (0, [], SOURCES + 1, [])
    assert {"part35.c", "late.c"} <= set(compiled[:FEW]) and project.objects() == plain


def test_a_compiler_that_is_killed_alone_stops_the_build(project):
    project.write().trap("case $word in *part10.c) kill -9 $$ ;; esac")
    result, compiled = project.supervised(NINJA)
    assert result.returncode != 0 and compiled.count("part10.c") == 1
    assert [(finding["code"], finding["severity"]) for finding in project.findings] == [("out-of-memory", "error")]
