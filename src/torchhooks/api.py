"""The Python interface."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Union

from .auditing.reporting import report_on
from .auditing.request import Request
from .errors import UsageError
from .findings.report import Report
from .findings.wording.phrases import abridged
from .gpu.vendors import VENDORS, parse_gpus
from .host.files import is_within
from .settings.layers import load_settings

Path = Union[str, "os.PathLike[str]"]


def _strings(paths: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(paths)] if isinstance(paths, (str, os.PathLike)) else list(map(str, paths))


def audit(
    paths: Path | Iterable[Path],
    *,
    python: Path | None = None,
    search: Path | Iterable[Path] = (),
    cuda_cc: str | Iterable[str] | None = None,
    amdgpu: str | Iterable[str] | None = None,
    driver: str | None = None,
    build_dir: Path | None = None,
    root: Path | None = None,
    config: Path | None = None,
    confirm: bool = False,
    environment: Mapping[str, str] | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Audits files or trees as `torchhooks audit` does. Raises UsageError for a bad path or bad settings."""
    settings = load_settings(os.fspath(config) if config else None).with_driver(driver)
    stated = {"cuda_cc": cuda_cc, "amdgpu": amdgpu}
    by_setting = {
        name: getattr(settings, name) if value is None else parse_gpus(name, _strings(value))
        for name, value in stated.items()
    }
    gpus = [gpu for listed in by_setting.values() for gpu in listed]
    for folder in _strings(search):
        if not os.path.isdir(folder):
            raise UsageError(f"cannot search {folder}: it is not a directory")
    if confirm and root:
        raise UsageError("the trial runs on this system, so --confirm cannot be used with --root")
    build_folders = _strings(build_dir) if build_dir else []
    suffixes = tuple(vendor.source_suffix for vendor in VENDORS if by_setting[vendor.setting])
    request = Request(
        (),
        dict(os.environ if environment is None else environment),
        settings,
        python=os.fspath(python) if python else None,
        search=_strings(search),
        gpus=gpus,
        build_folders=build_folders,
        device_sources=_device_sources(build_folders, suffixes) if gpus and build_folders else (),
        root=os.fspath(root) if root else None,
        confirm=confirm,
        may_fork=threading.active_count() == 1,  # forking is not safe beside the caller's threads
        progress=progress,
    )
    requests = {label: replace(request, paths=group) for label, group in _groups(_strings(paths)).items()}
    return report_on(requests, settings, "shell")


def _device_sources(folders: list[str], suffixes: tuple[str, ...]) -> list[str]:
    from .gpu.sources import survey  # most audits do not need this import

    return [path for path in survey(*folders).device_sources if path.endswith(suffixes)]


def _groups(paths: list[str]) -> dict[str, list[str]]:
    """Groups the paths into installations: one for each directory tree, and one for all single files."""
    trees = {os.path.realpath(path): path for path in paths if path and os.path.isdir(path)}
    outermost = [path for real, path in trees.items() if not any(is_within(real, top) for top in trees if top != real)]
    files = [path for path in paths if not os.path.isdir(path)]
    groups = {path: [path] for path in outermost}
    if files:
        groups[abridged(files, 1)] = files
    return groups
