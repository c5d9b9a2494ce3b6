"""Edits to easyconfigs in many layouts. Python itself says what each text means."""

import pycodestyle
import pytest

from torchhooks.building.export.easyblocks import use_standard_easyblocks
from torchhooks.building.export.editing import Text
from torchhooks.building.export.places import place_of

HEAD = (
    "description = 'naïve'\nlocal_own, local_options = ['a.patch'], {'patches': ['a.patch'], 'preinstallopts': 'A '}\n"
)
ENTRIES = [
    "[('x', '1', {'patches': ['a.patch'], 'preinstallopts': 'A '}), ('y', '2')]",
    "[\n    ('x', '1', {\n        'patches': [\n            ('a.patch')  # why, and how\n        ],\n"
    "        'preinstallopts': ('%s '\n                           % 'A'),\n    }),\n    ('y', '2'),\n]",
    "[\n    ('x', '1', {\n        'patches': local_own,\n        'preinstallopts': 'A ' if local_own else '',\n"
    "    }),\n    ('y', '2'),\n]",
    "[('x', '1', local_options), ('y', '2', local_options)]",
    "[(local_name, '1', local_options) for local_name in 'xy']",
    "[('x', '1', local_options)]\nexts_list += [('y', '2')]",
    "[('x', '1'), ('y', '2')]\nexts_default_options = local_options",
]
TOPS = [
    "patches = ['a.patch']\npreinstallopts = 'A '\n",
    "patches = local_own\npreinstallopts = ''\nif True:\n    preinstallopts += 'A '\n",
    "patches = []\npatches.append('a.patch')\npreinstallopts = 'A '",
]


def meaning(text):
    exec(text, names := {})
    return names


def edited(text, **record):
    text, values = Text(text), {"patches": ["a.patch"], "preinstallopts": "A ", "checksums": []}
    place = place_of(text, {**record, "values": values})
    place.add_to_list("patches", "b.patch", 1, "because " * 30)
    place.add_to_list("checksums", {"b" * 40: "0" * 64}, 0, "because")
    place.put_in_front("preinstallopts", ["export B='1;2' && "], "because")
    assert (
        pycodestyle.Checker(lines=text.text.splitlines(True), max_line_length=120, ignore=["W503", "W504"]).check_all()
        == 0
    ), text.text
    return text.text


def assert_changed(options):
    assert options["patches"] == ["a.patch", "b.patch"] and options["checksums"] == [{"b" * 40: "0" * 64}]
    assert options["preinstallopts"] == "export B='1;2' && A "


@pytest.mark.parametrize("entries", ENTRIES)
def test_one_extension_changes_and_no_other(entries):
    before = f"{HEAD}exts_list = {entries}\n"
    after = edited(before, kind="extension", index=0, of=2)
    assert_changed(meaning(after)["exts_list"][0][2])
    assert meaning(after)["exts_list"][1] == meaning(before)["exts_list"][1]
    assert ("# why, and how" in after) == ("# why" in before)


@pytest.mark.parametrize("top", TOPS)
def test_at_the_top(top):
    assert_changed(meaning(edited(HEAD + top, kind="package")))


def test_our_easyblocks_and_their_parameters_go():
    text = Text(
        "easyblock = 'TorchBundle'\ntorchhooks_waive = [\n    {},\n]\n"
        "components = [('x', '1', {'torchhooks_cuda_cc': '8.0', 'a': 1, 'torchhooks_cxx_standard': 17})]\n"
    )
    use_standard_easyblocks(text)
    names = meaning(text.text)
    assert (names["easyblock"], names["components"]) == ("PythonBundle", [("x", "1", {"a": 1})])
    assert "torchhooks_waive" not in names
