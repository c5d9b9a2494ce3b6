"""The audits of an installation's prefix: after each extension, and of the whole before the sanity check."""

from __future__ import annotations

import csv
import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..auditing.auditor import Request
from ..auditing.walk import Inventory
from ..build import normal_name
from ..findings import Finding
from ..loader.files import Files, read_text
from ..render import count, tally
from ..supervisor import Supervisor, find_python
from .environments import installed_environment
from .part import Part
from .recipe import Layers, extension_layers, extensions_of, gpus_for, layered, roots

_MENDED_LATER = ("missing-library", "unsafe-rpath", "executable-stack", "cuda-stub")


class PrefixAudit:
    def __init__(self, block: Any, layers: Layers, supervisor: Supervisor) -> None:
        self.block, self.layers, self.supervisor = block, layers, supervisor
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
        return Request(
            [block.installdir],
            environment,
            layered(layers),
            python=find_python(environment) if "EBROOTPYTHON" in environment or hasattr(block, "python_cmd") else None,
            search=[root for root in dict.fromkeys([*self.search, *roots(environment)]) if root != block.installdir],
            gpus=gpus_for(block.cfg, layers),
            build_folders=[] if block.build_in_installdir else [block.builddir],
            tool="easybuild",
            only=only,
        )

    def after_extension(self, part: Part) -> None:
        before, self._known = self._known or set(), self._candidates()
        new = self._installed_by[part.block.name] = self._known - before
        if not part.settings.check("audit") or not any(map(Files().elf, new)):
            return
        request = self._request(installed_environment(self.block), part.layers, new.__contains__)
        sources = part.compilation.expected_cuda_sources if part.compilation else ()
        findings = self.supervisor.audit(replace(request, cuda_sources=sources)).findings
        # A wheel may rely on an extension that comes later, and post-install commands may edit run paths.
        cfg = self.block.cfg
        may_be_mended = str(part.block.src).endswith(".whl") or cfg.get_ref("postinstallcmds")
        due = [each for each in findings if not (may_be_mended and each.code in _MENDED_LATER)]
        self.supervisor.judge(due, part.settings)

    def whole(self, environment: dict[str, str], cuda_sources: Sequence[str]) -> None:
        """An extension with settings of its own is judged by those."""
        supervisor, cfg = self.supervisor, self.block.cfg
        apart = {name: own for name, _, _ in extensions_of(cfg) if (own := extension_layers(cfg, name))}
        owned = {name: self._installed_by.get(name) or self._recorded_files(name) for name in apart}
        claimed = set().union(*owned.values())
        rest = self._request(environment, self.layers, lambda path: path not in claimed)
        requests = [replace(rest, cuda_sources=cuda_sources)]
        requests += [
            self._request(environment, self.layers + own, owned[name].__contains__) for name, own in apart.items()
        ]
        errors: list[Finding] = []
        supervisor.report.checked = 0
        for request in requests:
            if request.settings.check("audit"):
                report = supervisor.audit(request)
                supervisor.report.checked += report.checked
                errors += supervisor.record(report.findings, request.settings)
        supervisor.point_out_unused_waivers(waiver for request in requests for waiver in request.settings.waivers)
        supervisor.say(f"{count(supervisor.report.checked, 'ELF file')} checked: {tally(supervisor.report.findings)}")
        supervisor.stop_for(errors)

    def _recorded_files(self, name: str) -> set[str]:
        """From pip's own list, for an extension that an earlier run installed."""
        files = set()
        for record in glob.glob(f"{glob.escape(self.block.installdir)}/lib*/python*/*-packages/*.dist-info/RECORD"):
            site, folder = os.path.split(os.path.dirname(record))
            if normal_name(folder.partition("-")[0]) == normal_name(name):
                rows = csv.reader(read_text(record, 1 << 26).splitlines())
                files |= {os.path.normpath(os.path.join(site, row[0])) for row in rows if row}
        return files
