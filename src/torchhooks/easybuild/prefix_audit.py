"""Describes the audits of a prefix: one after each extension, and one of the whole before the sanity check."""

from __future__ import annotations

import glob
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..auditing.request import Request
from ..auditing.walk import Inventory
from ..binary.loader.files import Files
from ..host.python.distributions import Distributions, normal_name
from ..host.python.packages import Packages
from .environments import installed_environment
from .gpus import gpus_for
from .layers import Layers, extension_layers, layered, sets_apart
from .parameters import extensions_of
from .recipe import roots
from .requests import request_for
from .source_steps import SourceSteps

_FIXABLE_LATER = ("missing-library", "shadowed-library", "unsafe-rpath", "executable-stack", "cuda-stub")


class PrefixAudit:
    def __init__(self, block: Any, layers: Layers) -> None:
        self.block, self.layers = block, layers
        self.search: list[str] = []  # the prefixes of all dependencies
        self._known: set[str] | None = None
        self._installed_by: dict[str, set[str]] = {}

    def _candidates(self) -> set[str]:
        inventory = Inventory()
        inventory.add_tree(self.block.installdir)
        return {*inventory.files, *inventory.links}

    def before_extension(self) -> None:
        if self._known is None:
            self._known = self._candidates()

    def _request(self, environment: dict[str, str], layers: Layers, only: Callable[[str], bool] | None) -> Request:
        block = self.block
        request = request_for(block, [block.installdir], environment, layered(layers))
        # An extension's import name may differ from both its name in exts_list and its distribution's name.
        paths = [path for name in request.never_import for path in self._installed_by.get(name, ())]
        return replace(
            request,
            never_import=[*request.never_import, *filter(None, map(Packages(Files()).import_name, paths))],
            search=[root for root in dict.fromkeys([*self.search, *roots(environment)]) if root != block.installdir],
            gpus=gpus_for(block.cfg, request.settings),
            build_folders=[] if block.build_in_installdir else [block.builddir],
            package=block.name,
            python_is_optional=True,
            only=only,
        )

    def files_added_by(self, steps: SourceSteps) -> set[str]:
        before, self._known = self._known or set(), self._candidates()
        new = self._installed_by[steps.block.name] = self._known - before
        return new

    def extension_request(self, steps: SourceSteps) -> Request:
        new = self._installed_by[steps.block.name]
        request = self._request(installed_environment(self.block), steps.layers, new.__contains__)
        # A wheel may rely on a later extension, and post-install commands may edit RPATH or RUNPATH.
        may_be_fixed = str(steps.block.src).endswith(".whl") or self.block.cfg.get_ref("postinstallcmds")
        return replace(request, is_interim=True, postponed=_FIXABLE_LATER if may_be_fixed else ())

    def final_requests(self, environment: dict[str, str]) -> list[Request]:
        """Covers the whole prefix. An extension that has its own settings is judged by those."""
        cfg = self.block.cfg
        layers = {name: extension_layers(cfg, name) for name, _, _ in extensions_of(cfg)}
        apart = {name: own for name, own in layers.items() if sets_apart(self.layers, own)}
        owned = {name: self._installed_by.get(name) or self._recorded_files(name) for name in apart}
        claimed = set().union(*owned.values())
        rest = self._request(environment, self.layers, lambda path: path not in claimed)
        others = [self._request(environment, self.layers + apart[name], owned[name].__contains__) for name in apart]
        return [rest, *others]

    def _recorded_files(self, name: str) -> set[str]:
        """Returns the files that pip recorded for an extension that an earlier run installed."""
        files = Files()
        folders = glob.glob(f"{glob.escape(self.block.installdir)}/lib*/python*/*-packages")
        found = (dist for folder in folders for dist in Distributions(files, Packages(files)).in_folder(folder))
        return {path for dist in found if normal_name(dist.name) == normal_name(name) for path in dist.files}
