"""Each log pattern decides an example. In log_examples/, a line `### code: words of the summary` starts each one."""

import io
import re
from pathlib import Path

import pytest

from torchhooks.diagnose.explain.attempts import Reading
from torchhooks.diagnose.explain.patterns import Patterns
from torchhooks.diagnose.explain.report import explain
from torchhooks.knowledge import table
from torchhooks.settings.layers import Settings

FILES = sorted((Path(__file__).parent / "log_examples").iterdir())


def examples_in(path):
    parts = re.split(rb"(?m)^### (\S+): (.+)\n", path.read_bytes())
    return [(code.decode(), words.decode(), log) for code, words, log in zip(parts[1::3], parts[2::3], parts[3::3])]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_example_gets_its_cause(path):
    wrong = []
    for code, words, log in examples_in(path):
        found = [(finding.code, finding.summary) for finding in explain(io.BytesIO(log), Settings()).findings]
        if len(found) != 1 or found[0][0] != code or words not in found[0][1]:
            wrong.append((code, words, found))
    assert wrong == []


def test_each_pattern_decides_an_example():
    readings = [Reading(io.BytesIO(log)) for path in FILES for _, _, log in examples_in(path)]
    deciding = [reading.failure.hit.row.keys for reading in readings if reading.failure and reading.failure.hit]
    assert [row.keys["match"] for row in Patterns().rows if row.keys not in deciding] == []


def test_a_cause_that_is_only_likely_names_the_others():
    rows = [row.keys for row in Patterns().rows] + list(table("logs/symbols").values())
    guesses = [row for row in rows if re.search(r"most often|mostly|likely|probably", str(row.get("summary")))]
    assert guesses and [row["summary"] for row in guesses if "unsure" not in row] == []
