"""Chooses the shipped patches that a source tree needs, and applies them."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ..findings.fault import Fault
from ..findings.severity import Grade
from ..host.files import read_text
from ..host.python.distributions import normal_name
from ..host.redaction import redacted
from ..knowledge import parse_toml
from ..settings.layers import Settings
from ..shipped import shipped_path
from .description import Build


class PatchDoesNotFit(NamedTuple):
    patch: str
    reason: str


def patch_index() -> list[dict[str, Any]]:
    return list(parse_toml(read_text(f"{shipped_path('patches')}/index.toml"))["patch"])


def choose_patches(build: Build, settings: Settings) -> list[str]:
    """Returns the patches that the source needs. Without a source tree, as in a dry run, returns all it may need."""
    rows = [row for row in patch_index() if _is_for(row, build, settings) and _is_needed(row, build.source)]
    return [f"{shipped_path('patches')}/{row['file']}" for row in rows]


def _is_for(row: Mapping[str, Any], build: Build, settings: Settings) -> bool:
    try:
        version = Version(build.version)
    except InvalidVersion:
        return False
    return (
        normal_name(build.name) == row["package"]
        and SpecifierSet(row["releases"]).contains(version, prereleases=True)
        and all(map(settings.cure, ["patches", *row.get("cures", ())]))
        and all(has_library(build, name) for name in row.get("libraries", ()))
    )


def has_library(build: Build, name: str) -> bool:
    patterns = [
        f"{glob.escape(prefix)}/{folder}/lib{name}.*"
        for prefix in build.prefixes
        for folder in ("lib*", "lib/*-linux-*")
    ]
    return name in map(normal_name, build.dependencies) or any(map(glob.glob, patterns))


def _is_needed(row: Mapping[str, Any], source: str | None) -> bool:
    if source is None:
        return True
    unfixed = re.search(row["fault"]["pattern"], read_text(f"{source}/{row['fault']['file']}"), re.M)
    return bool(unfixed) and not os.path.exists(f"{source}/{row['unless_exists']}")


def files_changed_by(patches: Iterable[str]) -> list[str]:
    """Returns the ends of the paths that the patches name, since each patch has a level of its own."""
    paths = (path for patch in patches for path in re.findall(r"(?m)^\+\+\+ (\S+)", read_text(patch, 1 << 26)))
    return list(dict.fromkeys("/".join(path.split("/")[1:][-3:]) or path for path in paths))


def apply_patch(patch: str, source: str) -> str | Fault:
    """Applies a patch and describes the change. If the patch does not fit, returns a fault and changes nothing."""
    command = ["patch", "--strip=1", "--forward", "--batch", "--no-backup-if-mismatch", f"--input={patch}"]
    try:
        for options in (["--dry-run"], []):
            subprocess.run(command + options, cwd=source, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (
            error.stdout.strip().splitlines()[-1:] if isinstance(error, subprocess.CalledProcessError) else [str(error)]
        )
        return Fault("patch-skipped", PatchDoesNotFit(patch, redacted(" ".join(reason))), file=source, grade=Grade.SEEN)
    with open(patch, "rb") as file:
        return f"applied {os.path.basename(patch)} (sha256 {hashlib.sha256(file.read()).hexdigest()})"
