"""Records what was changed in each source, and where the easyconfig lists that source, for `torchhooks export`."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ..building.compilation import Compilation
from ..host.files import read_text
from .parameters import extensions_of, raw
from .source_steps import SourceSteps

_BLOCK = 1 << 20


def record_of(block: Any, all_steps: Sequence[SourceSteps], earlier_report: str) -> dict[str, Any]:
    """Returns the record. A source that this run did not build (--skip, --module-only) keeps its earlier entry."""
    built = [_source_record(block, steps, steps.compilation) for steps in all_steps if steps.compilation]
    sources = {(source["kind"], source["name"]): source for source in [*_earlier_sources(earlier_report), *built]}
    own = [
        *getattr(block, "all_patches_paths", ()),
        *(patch["path"] for patch in block.patches),
        *_extension_patches(block),
    ]
    added = {name for source in sources.values() for name in source["patches"]}
    return {
        "easyconfig": block.cfg.filename(),
        "own_patches": sorted(set(map(os.path.basename, own)) - added),
        "sources": [
            source for source in sources.values() if source["variables"] or source["patches"] or source["cmake"]
        ],
    }


def _extension_patches(block: Any) -> list[str]:
    return [patch["path"] for extension in block.exts for patch in extension.get("patches", ()) if "path" in patch]


def _earlier_sources(report: str) -> list[Any]:
    try:
        return list(json.loads(read_text(report, 1 << 26))["cures"]["sources"])
    except (ValueError, KeyError, TypeError):
        return []


def _source_record(owner: Any, steps: SourceSteps, compilation: Compilation) -> dict[str, Any]:
    block, build, cures, plan = steps.block, compilation.build, compilation.cures, compilation.plan
    kind, names = _position(owner, block)
    top = os.path.realpath(steps.top or "/")
    record: dict[str, Any] = {
        "kind": kind,
        "name": block.name,
        "version": str(block.version),
        "index": max(index for index, name in enumerate(names) if name == block.name) if block.name in names else 0,
        "of": len(names),
        "start": os.path.relpath(os.path.realpath(build.source), top) if build.source else ".",
        # A source may get the variables on suspicion; only one with kernels or its own switches needs them.
        "variables": cures.variables if plan and (plan.gpu.sources or plan.gpu.has_own_switches) else {},
        "patches": list(map(os.path.basename, cures.patches)),
        "cmake": {os.path.relpath(os.path.realpath(folder), top): done for folder, done in cures.cmake.items()},
        "cmake_cache": cures.cmake_cache,
        "roots": {name: value for name, value in build.environment.items() if name.startswith("EBROOT")},
        "commands": _commands(block),
    }
    if not (record["variables"] or cures.patches or cures.cmake):
        return record
    values = _stated_values(owner, kind, record["index"], record["commands"])
    used = json.dumps([record["variables"], record["cmake"]], ensure_ascii=False)
    record["roots"] = {name: folder for name, folder in record["roots"].items() if folder in used}
    inputs = _inputs(block, kind, len(values["checksums"])) if cures.patches or cures.cmake else []
    return {**record, "values": repr(values), "inputs": inputs}  # JSON would turn the tuples into lists


def _position(owner: Any, block: Any) -> tuple[str, list[str]]:
    if block is owner:
        return "package", []
    if getattr(block, "is_extension", False):
        return "extension", [name for name, _, _ in extensions_of(owner.cfg)]
    return "component", [entry[0] for entry in raw(owner.cfg, "components")]


def _commands(block: Any) -> list[str]:
    """Returns the parameters whose text is put in front of the source's build commands."""
    easyblocks = {cls.__name__ for cls in type(block).__mro__}
    if "PythonPackage" not in easyblocks or "CMakeMake" in easyblocks:
        return ["preconfigopts", "prebuildopts", "preinstallopts"]
    builds_first = raw(block.cfg, "use_pip") is False or raw(block.cfg, "buildcmd")
    return ["prebuildopts", "preinstallopts"] if builds_first else ["preinstallopts"]


def _stated_values(owner: Any, kind: str, index: int, commands: Sequence[str]) -> dict[str, Any]:
    """Returns the values as the easyconfig's text has them, because easyblocks modify the parsed values."""
    top: Mapping[str, Any] = owner.cfg.parser.get_config_dict(validate=False)
    own = top
    if kind != "package":
        is_extension = kind == "extension"
        entry = top["exts_list" if is_extension else "components"][index]
        defaults = top.get("exts_default_options" if is_extension else "default_component_specs") or {}
        own = {**defaults, **(entry[2] if entry[2:] else {})}
    lists = {key: list(own.get(key) or ()) for key in ("patches", "checksums")}
    return {**lists, **{key: own.get(key, top.get(key)) for key in commands}}


def _inputs(block: Any, kind: str, with_checksum: int) -> list[tuple[str, str | None]]:
    """Lists the sources and patches in checksum order, with a SHA-256 for each that has no checksum in the recipe."""
    sources = [*filter(None, [block.src])] if kind == "extension" else [source["path"] for source in block.src]
    patches = [patch["path"] for patch in block.patches or () if not patch.get("postinstall")]
    return [
        (os.path.basename(path), _sha256(path) if index >= with_checksum else None)
        for index, path in enumerate([*sources, *patches])
    ]


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def archive_patches(block: Any, all_steps: Sequence[SourceSteps]) -> None:
    """Adds our patches to those that EasyBuild copies into the installation and its repository."""
    ours = [path for steps in all_steps if steps.compilation for path in steps.compilation.cures.patches]
    if hasattr(block, "all_patches_paths"):
        block.all_patches_paths.update(ours)
    else:  # EasyBuild 4, whose patch steps are over by now. It omits the extensions' patches, which an export needs.
        paths = [*ours, *_extension_patches(block)]
        block.patches += [{"name": os.path.basename(path), "path": path, "postinstall": False} for path in paths]
