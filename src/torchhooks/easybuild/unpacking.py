"""Unpacks an already downloaded source into a scratch directory, and applies the recipe's own patches."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.filetools import create_patch_info, extract_file

from ..host.redaction import redacted
from .recipe import StatedSource


class Unpacked(NamedTuple):
    path: str | None = None  # a directory or a wheel
    lacking: str = ""  # why the source could not be read


def unpack(block: Any, source: StatedSource, scratch: str) -> Unpacked:
    archives = [archive if isinstance(archive, Mapping) else {"filename": archive} for archive in source.archives]
    if not archives:
        return Unpacked()
    if archives[0]["filename"].endswith(".whl"):
        return Unpacked(_find(block, source, archives[0]["filename"], archives[0].get("alt_location")))
    patches = list(map(create_patch_info, source.patches))
    for patch in patches:
        patch["path"] = _find(block, source, patch["name"], patch.pop("alt_location", None))
    paths = [_find(block, source, archive["filename"], archive.get("alt_location")) for archive in archives]
    if not all([*paths, *(patch["path"] for patch in patches)]):
        return Unpacked(lacking="what is in the source, which is not downloaded (eb --fetch does that)")
    try:
        options = {"extra_options": source.value("unpack_options"), "change_into_dir": False}
        tops = [
            extract_file(path, scratch, cmd=archive.get("extract_cmd"), **options)
            for path, archive in zip(paths, archives)
        ]
        EasyBlock.patch_step(block, beginpath=tops[0], patches=patches)
    except BaseException as error:  # EasyBuild 5's RunShellCmdError does not derive from Exception
        if isinstance(error, (KeyboardInterrupt, SystemExit)):
            raise
        return Unpacked(lacking=f"what is in the source, which cannot be unpacked and patched: {_reason(error)}")
    starts = [os.path.join(top, (source.value("start_dir") or "").lstrip("/")) for top in (tops[0], scratch)]
    return Unpacked(os.path.normpath(next(filter(os.path.isdir, starts), tops[0])))


def _find(block: Any, source: StatedSource, name: str, location: str | None) -> str | None:
    name = name.rpartition("/")[2] if "://" in name else name
    try:
        is_extension = source.kind == "extension"
        path: str = block.obtain_file(name, extension=is_extension, no_download=True, alt_location=location)
    except EasyBuildError:
        return None
    return path


def _reason(error: BaseException) -> str:
    return (
        redacted(str(getattr(error, "msg", None) or getattr(error, "output", None) or error)).strip().partition("\n")[0]
    )
