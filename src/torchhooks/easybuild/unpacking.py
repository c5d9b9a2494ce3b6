"""Unpacks a source into a scratch directory, and tries each of the recipe's patches on it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.filetools import create_patch_info, extract_file

from ..building.early_checks.recipe_patches import absent_patch, absent_source, failed_patch
from ..findings.fault import Fault
from ..host.redaction import redacted
from .hooks import SITES_SOURCE_HOOKS
from .recipe import StatedSource

_UNPACK_AS_USUAL = ("EasyBlock", "PythonPackage", "Cargo", "CargoPythonPackage")
_NOT_DOWNLOADED = "what is in the source, which is not downloaded (eb --fetch does that)"


class Unpacked(NamedTuple):
    path: str | None = None  # a directory or a wheel
    lacking: str = ""  # why the source could not be read
    faults: Sequence[Fault] = ()


@contextmanager
def _catching(reasons: list[str]) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # EasyBuild 5's RunShellCmdError does not derive from Exception
        reasons.append(redacted(str(getattr(error, "msg", None) or getattr(error, "output", None) or error)).strip())


def unpack(block: Any, source: StatedSource, scratch: str, may_download: bool = False) -> Unpacked:
    archives = [archive if isinstance(archive, Mapping) else {"filename": archive} for archive in source.archives]
    if not archives:
        return Unpacked()
    if archives[0]["filename"].endswith(".whl"):
        return Unpacked(_find(block, source, archives[0]["filename"], archives[0].get("alt_location")))
    package, unsure = f"{source.name} {source.version}", _reason_to_doubt(block, source)
    patches = list(map(create_patch_info, source.patches))
    for patch in patches:
        patch["path"] = _find(block, source, patch["name"], patch.pop("alt_location", None), may_download)
    absent = [patch["name"] for patch in patches if not patch["path"]]
    faults = [absent_patch(package, name, unsure) for name in absent if may_download or "://" not in name]
    paths = [_find(block, source, archive["filename"], archive.get("alt_location")) for archive in archives]
    if not all(paths) or (absent and not faults):
        return Unpacked(lacking=_NOT_DOWNLOADED, faults=faults)
    reasons: list[str] = []
    with _catching(reasons):
        options = {"extra_options": source.value("unpack_options"), "change_into_dir": False}
        tops = [
            extract_file(path, scratch, cmd=archive.get("extract_cmd"), **options)
            for path, archive in zip(paths, archives)
        ]
    if reasons:
        return Unpacked(
            lacking=f"what is in the source, which cannot be unpacked: {reasons[0].splitlines()[0]}", faults=faults
        )
    faults += _try_patches(block, patches, tops[0], package, unsure)
    starts = [os.path.join(top, (source.value("start_dir") or "").lstrip("/")) for top in (tops[0], scratch)]
    return Unpacked(os.path.normpath(next(filter(os.path.isdir, starts), tops[0])), faults=faults)


def _try_patches(block: Any, patches: Sequence[dict[str, Any]], top: str, package: str, unsure: str) -> Iterator[Fault]:
    doubt = unsure
    for patch in patches:
        reasons: list[str] = []
        if patch["path"]:
            with _catching(reasons):
                EasyBlock.patch_step(block, beginpath=top, patches=[patch])
        if reasons:
            folder = os.path.join(top, patch.get("sourcepath", ""))
            yield failed_patch(package, patch["path"], folder, reasons[0], doubt, is_certain=not unsure)
        if reasons or not patch["path"]:
            doubt = unsure or "it needs an earlier patch that failed"


def download(block: Any) -> Fault | None:
    """Runs the package's fetch step now. Its own turn will find the files."""
    reasons: list[str] = []
    with _catching(reasons):
        block.fetch_step(skip_checksums=True)
    if not reasons or "find file" not in reasons[0]:
        return None
    command = shlex.join(["eb", "--fetch", block.cfg.path])
    return absent_source(f"{block.name} {block.version}", reasons[0], command, _reason_to_doubt(block, None))


def _reason_to_doubt(block: Any, source: StatedSource | None) -> str:
    """Returns what may make the real build differ from this trial."""
    if SITES_SOURCE_HOOKS:
        return f"the site's {SITES_SOURCE_HOOKS[0]} sees to that"
    if source is None or source.kind == "extension":
        return ""
    easyblock = source.cfg.easyblock if source.kind == "component" else type(block)
    methods = (getattr(easyblock, name, None) for name in ("extract_step", "patch_step"))
    is_usual = all(getattr(method, "__qualname__", "").partition(".")[0] in _UNPACK_AS_USUAL for method in methods)
    return "" if is_usual else "its easyblock, which unpacks or patches in a way of its own, sees to that"


def _find(block: Any, source: StatedSource, name: str, location: str | None, may_download: bool = False) -> str | None:
    name = name.rpartition("/")[2] if "://" in name and not may_download else name
    with _catching([]):
        options = {"extension": source.kind == "extension", "no_download": not may_download, "alt_location": location}
        return str(block.obtain_file(name, urls=list(source.value("source_urls") or ()), **options))
    return None
