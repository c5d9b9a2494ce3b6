"""The rows of the settings' tables, such as [targets.NAME] and [[waive]]: the keys of each, and what it must hold."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from ..findings.versions import parse_range
from ..findings.waiver import Waiver
from ..host.python.distributions import spellings
from ..knowledge import known_codes
from .shape import GLOBS, check_choice

Row = Mapping[str, Any]

CXX_STANDARDS = (11, 14, 17, 20, 23, 26)
_NEEDS = ("required", "wanted", "optional")
_TRY_FIELD = re.compile(r"\{(name|release|major|minor)\}")
_WAIVER_GLOBS = ("file", "symbol", "library", "package")

TARGET = {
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
FAMILY = {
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
OPENED = {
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
EXERCISE = {"package": str, "code": str, "versions": str, "devices": [str], "compiles": bool}
WAIVER = {"code": str, **dict.fromkeys(_WAIVER_GLOBS, GLOBS), "versions": str, "reason": str}


def check_target(name: str, row: Row) -> None:
    for target in (name, *row.get("requires", ())):
        if not re.fullmatch(r"[\w.+-]+", target, re.ASCII):
            raise UsageError(f"{target!r} cannot be the name of a CMake target")
    check_choice(row.get("cxx_standard", 17), CXX_STANDARDS, f"targets.{name}.cxx_standard")


def check_family(name: str, row: Row) -> None:
    if not row.get("libraries") or not (row.get("namespaces") or row.get("prefixes")):
        raise UsageError(f"families.{name} needs libraries, and namespaces or prefixes")


def check_opened(name: str, row: Row) -> None:
    if not (row.get("library") and row.get("names")):
        raise UsageError(f"opens.{name} needs a library and names")
    check_choice(row.get("need", _NEEDS[0]), _NEEDS, f"opens.{name}.need")
    tries = row.get("tries", ["{name}"])
    if not tries or any(set("{}") & set(_TRY_FIELD.sub("", template)) for template in tries):
        raise UsageError(f"opens.{name}.tries must list names; their fields can be name, release, major and minor")


def check_exercise(name: str, row: Row) -> None:
    if not row.get("code", "").strip() or not row.get("package", "").isidentifier():
        raise UsageError(f"exercises.{name} needs code, and a package as Python imports it, such as torch_scatter")
    check_versions(row, f"exercises.{name}")
    for device in row.get("devices", ["cpu"]) or [""]:
        check_choice(device, ("cpu", "gpu"), f"exercises.{name}.devices")


def check_versions(row: Row, what: str) -> None:
    try:
        if "versions" in row and not len(parse_range(row["versions"])):
            raise ValueError
    except ValueError:
        given, examples = row["versions"], '">=0.14,<0.16", "0.14.*" or "0.14.1"'
        raise UsageError(f"the versions of {what} cannot be {given!r}; write {examples}") from None


def read_waiver(number: int, row: Row) -> Waiver:
    for key in ("code", "reason"):
        if not row.get(key, "").strip():
            raise UsageError(f"waiver {number} needs a {key}")
    for key in _WAIVER_GLOBS:
        if row.get(key) in ([], ()):
            raise UsageError(f"the {key} of waiver {number} is an empty list; name one, or leave the key out")
    check_choice(row["code"], known_codes(), f"the code of waiver {number}")
    if row.get("package") == "" or ("versions" in row and "package" not in row):
        raise UsageError(f"waiver {number} needs the name of a package")
    check_versions(row, f"waiver {number}")
    files, symbols, libraries = (_globs(row.get(key)) for key in ("file", "symbol", "library"))
    packages = package_globs(row.get("package"))
    return Waiver(row["code"], row["reason"], files, symbols, libraries, packages, row.get("versions", ""))


def _globs(value: Any) -> tuple[str, ...]:
    return (value,) if value and isinstance(value, str) else tuple(value or ())


def package_globs(value: Any) -> tuple[str, ...]:
    # The normal form of the glob py-* would match every name.
    return tuple(spellings(glob)[0 if set(glob) & set("*?[") else 1] for glob in _globs(value))
