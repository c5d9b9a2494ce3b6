"""Writes the injection's files for one build, and returns the environment variables that lead CMake to them."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from ...auditing.installation.families import Families
from ...knowledge import table
from ...settings.layers import Settings
from ..description import Build

# CMake pastes these paths into link rules and lists, where other characters would have a special meaning.
PLAIN_PATH = re.compile(r"[\w @%+=,./-]+", re.ASCII)
_GLOO_TARGETS = ("gloo_cuda", "gloo_hip")


def target_rows(settings: Settings) -> dict[str, dict[str, Any]]:
    rows = {**table("targets"), **settings.targets}
    return {
        name: {"library": name, "pkg_config": name, "target": f"{row.get('package', name)}::{name}", **row}
        for name, row in rows.items()
    }


def _literal(text: object) -> str:
    fence = "=" * (max(map(len, re.findall("=+", str(text))), default=0) + 1)
    return f"[{fence}[{text}]{fence}]"


def _set(name: str, values: Iterable[object]) -> str:
    return f"set(torchhooks_{name} {' '.join(map(_literal, values))})\n"


def _plan(build: Build, settings: Settings) -> str:
    rows = target_rows(settings)
    cured = [
        name for name in rows if settings.cure("cmake_targets") or (name in _GLOO_TARGETS and settings.cure("gloo"))
    ]
    lines = [
        _set("prefixes", [prefix for prefix in build.prefixes if ";" not in prefix]),
        _set("names", rows),
        _set("cured_names", cured),
        _set("only_report", [settings.mode == "warn"]),
        _set("cure_gloo", [settings.cure("gloo")]),
        _set("cxx_standard", [settings.cxx_standard or ""]),
        _set("check_after_link", [settings.check("after_link")]),
    ]
    for name, row in rows.items():
        needs = row.pop("static_needs", {})
        row.update(static_libraries=list(needs), static_markers=list(needs.values()))
        lines += [
            _set(f"{name}_{key}", value if isinstance(value, (list, tuple)) else [value]) for key, value in row.items()
        ]
    return "".join(lines)


def _defaults(cache: Mapping[str, str]) -> str:
    return "".join(f"_torchhooks_default({name} {_literal(value)})\n" for name, value in cache.items())


def _family_words(families: Families) -> str:
    """Returns one line per family for after_link.sh: a pattern for its symbols, then globs for its libraries."""
    lines = []
    for family in families.all:
        mangled = ["".join(f"{len(part)}{part}" for part in name.split("::")) for name in family.namespaces]
        words = [f"_Z[A-Za-z]*{name}" for name in mangled] + list(family.prefixes)
        pattern = "|".join(re.sub(r"[^\w\[\]*-]", ".", word) for word in words)
        lines.append(" ".join([pattern, *(f"lib{name}.so*" for name in family.libraries)]) + "\n")
    return "".join(lines)


def write_injection(folder: str, build: Build, settings: Settings, cache: Mapping[str, str]) -> dict[str, str]:
    # A build directory outlives `folder`, so it refers to the installed package's files where possible.
    files = os.path.dirname(os.path.abspath(__file__))
    if not PLAIN_PATH.fullmatch(files):
        files = shutil.copytree(files, f"{folder}/cmake")
    for name, text in (
        ("plan.cmake", _plan(build, settings)),
        ("defaults.cmake", _defaults({} if settings.mode == "warn" else cache)),
        ("family-words", _family_words(Families(settings.families))),
    ):
        with open(f"{folder}/{name}", "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
    for name in ("bin", "configured"):
        os.mkdir(f"{folder}/{name}")
    # The injection links ninja.in to ninja, so that only a build with a CMake project meets that wrapper.
    has_ninja = shutil.which("ninja", path=build.environment.get("PATH", os.defpath))
    for name in ("cmake", "ninja.in") if has_ninja else ("cmake",):
        os.chmod(shutil.copyfile(f"{files}/wrapper.sh", wrapper_in(folder, name)), 0o700)
    if has_ninja and any(os.path.exists(f"{top}/CMakeFiles/torchhooks/project") for top in build.build_folders):
        os.link(wrapper_in(folder, "ninja.in"), wrapper_in(folder, "ninja"))
    return _variables(folder, files, build.environment, settings)


def wrapper_in(folder: str, name: str) -> str:
    return f"{folder}/bin/{name}"


def _variables(folder: str, files: str, environment: Mapping[str, str], settings: Settings) -> dict[str, str]:
    variables = {"TORCHHOOKS_SESSION": folder, "TORCHHOOKS_FILES": files}
    path = environment.get("PATH", os.defpath)
    # Wrap only a cmake that exists: a build that finds none on PATH may fetch its own.
    if shutil.which("cmake", path=path):
        variables["PATH"] = f"{folder}/bin:{path}"
    own = environment.get("CMAKE_TOOLCHAIN_FILE", "")
    if settings.mode != "warn" and own != f"{files}/toolchain.cmake":
        variables.update(CMAKE_TOOLCHAIN_FILE=f"{files}/toolchain.cmake", TORCHHOOKS_SITE_TOOLCHAIN=own)
    return variables
