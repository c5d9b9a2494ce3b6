"""Checks the keys and values of the settings, and says what is wrong with them."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import UsageError
from ..findings.versions import parse_range
from ..knowledge import known_codes

SCHEMA = 1
MODES = ("fail", "warn", "off")
CURES = ("cmake_targets", "gloo", "cuda", "patches")
STAGES = ("dependencies", "link_lines", "after_link", "audit", "trial", "verify", "dependents")
NEEDS = ("required", "wanted", "optional")
CXX_STANDARDS = (11, 14, 17, 20, 23, 26)
PAGE_SIZES = (4096, 16384, 65536)

_GLOBS = (str, [str])  # one, or a list
_WAIVER_GLOBS = ("file", "symbol", "library", "package")
_SHAPE: dict[str, Any] = {
    "schema": int,
    "mode": str,
    "cuda_cc": object,
    "amdgpu": object,
    "cxx_standard": int,
    "page_size": int,
    "trial_seconds": int,
    "driver": object,
    "scope": {"include": [str], "exclude": [str]},
    "cures": dict.fromkeys(CURES, bool),
    "checks": {"*": object},  # the keys are checked later, since listing the codes means reading the tables
    "targets": {
        "*": {
            "package": str,
            "target": str,
            "exports": [str],
            "pkg_config": str,
            "library": str,
            "header": str,
            "requires": [str],
            "cxx_standard": int,
            "cxx_standard_if": str,
            "static_needs": {"*": str},
        }
    },
    "families": {
        "*": {
            "libraries": [str],
            "namespaces": [str],
            "prefixes": [str],
            "requires": [str],
            "cmake_target": str,
            "package": {"easybuild": str, "spack": str},
            "split": bool,
            "loaded_by_torch": bool,
            "only_beside": [str],
        }
    },
    "opens": {
        "*": {
            "library": str,
            "names": [str],
            "need": str,
            "tries": [str],
            "same_release": bool,
            "through": str,
            "own_folder_first": bool,
            "unless_beside": str,
            "intel_can_use": str,
        }
    },
    "exercises": {"*": {"package": str, "code": str, "versions": str, "devices": [str], "compiles": bool}},
    "waive": [{"code": str, **dict.fromkeys(_WAIVER_GLOBS, _GLOBS), "versions": str, "reason": str}],
}
_SHAPE["package"] = [
    {"name": _GLOBS, "versions": str, **{key: shape for key, shape in _SHAPE.items() if key not in ("schema", "scope")}}
]
_TRY_FIELD = re.compile(r"\{(name|release|major|minor)\}")
_KIND_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def checked(data: object) -> Mapping[str, Any]:
    _check_shape(data, _SHAPE, "")
    assert isinstance(data, Mapping)
    _check_values(data)
    return data


def _nearest(word: str, choices: Iterable[str]) -> str:
    import difflib

    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(choices)}"


def check_choice(value: object, choices: Iterable[object], where: str) -> None:
    if value not in choices:
        raise UsageError(f"{where} cannot be {value!r}; {_nearest(str(value), map(str, choices))}")


def _check_shape(value: object, shape: Any, where: str) -> None:
    if shape is _GLOBS:
        _check_shape(value, _GLOBS[isinstance(value, (list, tuple))], where)
    elif isinstance(shape, dict):
        if not isinstance(value, Mapping):
            raise UsageError(f"{where or 'the settings'} must be a table of keys and values, not {reprlib.repr(value)}")
        for key, inner in value.items():
            path = f"{where}.{key}" if where else str(key)
            if not isinstance(key, str) or (key not in shape and "*" not in shape):
                misplaced = "it belongs at the top, above the first [table]" if key in _SHAPE else ""
                raise UsageError(f"unknown key {path!r}; {misplaced or _nearest(str(key), shape)}")
            _check_shape(inner, shape.get(key, shape.get("*")), path)
    elif isinstance(shape, list):
        if not isinstance(value, (list, tuple)):
            hint = f"; write [[{where}]], with two brackets" if isinstance(shape[0], dict) else ""
            raise UsageError(f"{where} must be a list, not {reprlib.repr(value)}{hint}")
        for inner in value:
            _check_shape(inner, shape[0], where)
    elif shape is object:
        items = value if isinstance(value, (list, tuple)) else [value]
        if any(isinstance(each, (list, tuple, Mapping)) for each in items):
            raise UsageError(f"{where} must be a plain value or a list of them, not {reprlib.repr(value)}")
    elif type(value) is not shape:
        raise UsageError(f"{where} must be {_KIND_NAMES[shape]}, not {reprlib.repr(value)}")


def _check_package(waiver: Mapping[str, Any], number: int) -> None:
    if waiver.get("package") == "" or ("versions" in waiver and "package" not in waiver):
        raise UsageError(f"waiver {number} needs the name of a package")
    _check_versions(waiver, f"waiver {number}")


def _check_versions(row: Mapping[str, Any], what: str) -> None:
    try:
        if "versions" in row and not len(parse_range(row["versions"])):
            raise ValueError
    except ValueError:
        given, examples = row["versions"], '">=0.14,<0.16", "0.14.*" or "0.14.1"'
        raise UsageError(f"the versions of {what} cannot be {given!r}; write {examples}") from None


def _check_exercise(name: str, row: Mapping[str, Any]) -> None:
    if not row.get("code", "").strip() or not row.get("package", "").isidentifier():
        raise UsageError(f"exercises.{name} needs code, and a package as Python imports it, such as torch_scatter")
    _check_versions(row, f"exercises.{name}")
    for device in row.get("devices", ["cpu"]) or [""]:
        check_choice(device, ("cpu", "gpu"), f"exercises.{name}.devices")


def _check_values(data: Mapping[str, Any]) -> None:
    if data.get("schema", SCHEMA) != SCHEMA:
        raise UsageError(f"schema {data['schema']} is not known to this torchhooks, which reads {SCHEMA}")
    for key, choices in (("mode", MODES), ("cxx_standard", CXX_STANDARDS), ("page_size", PAGE_SIZES)):
        if key in data:
            check_choice(data[key], choices, key)
    if data.get("trial_seconds", 1) < 1:
        raise UsageError("trial_seconds must be at least 1; checks.trial = false switches the trial off")
    if data.get("checks"):
        _check_shape(data["checks"], dict.fromkeys(STAGES + known_codes(), bool), "checks")
    for number, waiver in enumerate(data.get("waive", ()), start=1):
        for key in ("code", "reason"):
            if not waiver.get(key, "").strip():
                raise UsageError(f"waiver {number} needs a {key}")
        for key in _WAIVER_GLOBS:
            if waiver.get(key) in ([], ()):
                raise UsageError(f"the {key} of waiver {number} is an empty list; name one, or leave the key out")
        check_choice(waiver["code"], known_codes(), f"the code of waiver {number}")
        _check_package(waiver, number)
    for number, row in enumerate(data.get("package", ()), start=1):
        if not row.get("name"):
            raise UsageError(f"package {number} needs a name")
        _check_versions(row, f"package {number}")
    for name, target in data.get("targets", {}).items():
        for each in (name, *target.get("requires", ())):
            if not re.fullmatch(r"[\w.+-]+", each, re.ASCII):
                raise UsageError(f"{each!r} cannot be the name of a CMake target")
        check_choice(target.get("cxx_standard", 17), CXX_STANDARDS, f"targets.{name}.cxx_standard")
    for name, family in data.get("families", {}).items():
        if not family.get("libraries") or not (family.get("namespaces") or family.get("prefixes")):
            raise UsageError(f"families.{name} needs libraries, and namespaces or prefixes")
    for name, row in data.get("exercises", {}).items():
        _check_exercise(name, row)
    for name, row in data.get("opens", {}).items():
        if not (row.get("library") and row.get("names")):
            raise UsageError(f"opens.{name} needs a library and names")
        check_choice(row.get("need", NEEDS[0]), NEEDS, f"opens.{name}.need")
        tries = row.get("tries", ["{name}"])
        if not tries or any(set("{}") & set(_TRY_FIELD.sub("", each)) for each in tries):
            raise UsageError(f"opens.{name}.tries must list names; their fields can be name, release, major and minor")
