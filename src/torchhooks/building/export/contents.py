"""Creates the files of an export from the record that easybuild/record.py left in an installation's report."""

import ast
import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UsageError
from ...findings.wording.phrases import plain
from ...knowledge import table
from ..patches import patch_index
from .cmake_patch import hunk, reasons_for
from .easyblocks import use_standard_easyblocks
from .editing import Text
from .places import Place, place_of
from .roots import split_root

_AMD_TEMPLATES = {
    ";": '"%(amdgcn_cc_semicolon_sep)s"',
    ",": '"%(amdgcn_capabilities)s"',
    " ": '"%(amdgcn_cc_space_sep)s"',
}


class Contents(NamedTuple):
    files: dict[str, bytes]  # the easyconfig first
    changes: list[str]


class _Patch(NamedTuple):
    name: str
    content: bytes
    reason: str
    folder: str = "."  # where the patch applies, relative to the top of the source


def contents_of(archive: Path, record: Mapping[str, Any]) -> Contents:
    """Returns the exported files. `archive` is the installation's `easybuild` directory."""
    name = os.path.basename(record["easyconfig"])
    try:
        text = Text(archive.joinpath(name).read_text(encoding="utf-8-sig"))
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{archive / name} is not an easyconfig in Python's syntax: {error}") from None
    files = {patch: archive.joinpath(patch).read_bytes() for patch in map(os.path.basename, record["own_patches"])}
    changes = []
    for source in record["sources"]:
        source = {**source, "values": ast.literal_eval(source["values"])}
        place, patches = place_of(text, source), _patches(archive, source)
        if patches:
            _add_patches(place, source, patches)
        if source["variables"]:
            _add_variables(place, source)
        files.update({patch.name: patch.content for patch in patches})
        changes += [f"{source['name']}: {patch.reason}" for patch in patches]
        changes += [f"{source['name']}: set {', '.join(source['variables'])}"] if source["variables"] else []
    use_standard_easyblocks(text)
    return Contents({name: text.text.encode(), **files}, changes)


def _patches(archive: Path, source: Mapping[str, Any]) -> list[_Patch]:
    purposes = {row["file"]: row["purpose"] for row in patch_index()}
    patches = [
        _Patch(name, archive.joinpath(name).read_bytes(), purposes.get(name, "mend the source"), source["start"])
        for name in map(os.path.basename, source["patches"])
    ]
    projects, cache = source["cmake"], source["cmake_cache"]
    if outside := [folder for folder in projects if folder.split("/")[0] == ".."]:
        raise UsageError(f"{source['name']} was cured in a CMake project outside its source, {outside[0]}")
    if projects:
        reasons = dict.fromkeys(reason for steps in projects.values() for reason in reasons_for(steps, cache))
        reason = plain("; ".join(reasons))
        hunks = [
            hunk(os.path.normpath(f"{folder}/CMakeLists.txt"), steps, cache, source["roots"])
            for folder, steps in projects.items()
        ]
        name = re.sub(r"[^\w.+-]", "_", f"{source['name']}-{source['version']}_cmake-targets.patch")
        patches.append(_Patch(name, os.fsencode(f"{reason[0].upper()}{reason[1:]}.\n\n{''.join(hunks)}"), reason))
    return patches


def _add_patches(place: Place, source: Mapping[str, Any], patches: list[_Patch]) -> None:
    """Adds the patches. EasyBuild matches checksums by position, so any missing earlier ones are added too."""
    known, inputs = len(source["values"]["checksums"]), source["inputs"]
    for index in range(known, len(inputs)):
        name, checksum = inputs[index]
        reason = "checksums go by position, so the patches' need these before them" if index == known else ""
        place.add_to_list("checksums", checksum and {name: checksum}, index, reason)
    for number, patch in enumerate(patches):
        item = patch.name if patch.folder == "." else (patch.name, patch.folder)
        place.add_to_list("patches", item, len(source["values"]["patches"]) + number, patch.reason)
        checksum = {patch.name: hashlib.sha256(patch.content).hexdigest()}
        place.add_to_list("checksums", checksum, len(inputs) + number, "for the added patch")


def _with_template(name: str, value: str) -> str:
    """Returns a list of GPUs as the EasyBuild template that stands for it, so that any site can use the export."""
    if "gfx" in value and name in ("PYTORCH_ROCM_ARCH", "HCC_AMDGPU_TARGET", *table("rocm")["other_lists"]):
        return _AMD_TEMPLATES["," if name == "HCC_AMDGPU_TARGET" or "," in value else " " if " " in value else ";"]
    if name == "TORCH_CUDA_ARCH_LIST":
        return '"%(cuda_cc_semicolon_sep)s' + ('+PTX"' if value.endswith("+PTX") else '"')
    return '"%(cuda_cc_cmake)s"' if name.endswith("ARCHS") else ""


def _add_variables(place: Place, source: Mapping[str, Any]) -> None:
    commands = []
    for name, value in source["variables"].items():
        variable, rest = split_root(value, source["roots"])
        word = (f'"${variable}"' if variable else "") + (shlex.quote(rest) if rest else "")
        commands.append(f"export {name}={_with_template(name, value) or word} && ")
    for key in source["commands"]:
        place.put_in_front(key, commands, "build the kernels for the site's GPUs, even where none is visible")
