"""The site's report: one finding for each cause, each module's status, and what to rebuild."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..auditing.installation.subject import PYTHON_SYMBOL
from ..binary.loader.binding import Binder, absent_versions
from ..binary.loader.files import Files
from ..binary.loader.process import System
from ..binary.loader.search import Loaded
from ..findings.fault import Fault
from ..findings.grouping import group
from ..findings.judging import Judge, report_of
from ..findings.report import Finding, Report
from ..findings.stored_waivers import StoredWaivers
from ..findings.wording.phrases import abridged
from ..knowledge import messages
from .blame import Blame
from .evidence import Evidence, ModuleFault, is_the_same
from .inspection import Inspection
from .links import links_to
from .module import Module, Options
from .rebuilding import commands_for

_MOST_NAMED = 6


class Summary:
    def __init__(self, modules: Sequence[Module], inspections: Mapping[str, Inspection], options: Options) -> None:
        self.modules = {module.name: module for module in modules}
        self.inspections, self.options, self.settings = inspections, options, options.settings
        self.evidence = Evidence(self.modules, inspections, options.removed)
        self._errors: dict[str, list[Fault]] = {name: [] for name in self.modules}

    def report(self, tool: str) -> Report:
        can_confirm = not (self.options.confirm or self.options.root)
        policy = self.settings.policy._replace(can_waive=False, can_confirm=can_confirm)
        judge, rulings, sightings = Judge(tool, StoredWaivers()), [], {}
        for sighting in self.evidence.faults:
            # Warnings of one kind stay together, wherever they show.
            shared_cause = sighting.blame.cause if sighting.fault.is_failure else None
            for ruling in judge.rule([sighting.fault], policy, shared_cause):
                rulings.append(ruling)
                sightings[id(ruling)] = sighting._replace(fault=ruling.fault)
        worded, shown = judge.findings(), []
        for found in group(rulings):
            everywhere = [sightings[id(ruling)] for ruling in found.rulings]
            errors = [sighting for sighting, ruling in zip(everywhere, found.rulings) if ruling.is_error_if_enforced]
            if self._selected(everywhere):
                shown.append(self._finding(worded[found.key], everywhere, errors))
        report = report_of(sorted(shown, key=lambda finding: -len(finding.extra["affects"])))
        selected = [module for module in self.modules.values() if module.is_selected]
        rebuild = self._in_order({name for finding in report.findings for name in finding.extra["rebuild"]})
        extra = {
            "modules": list(map(self._row, selected)),
            "rebuild": rebuild,
            "commands": self._commands(rebuild),
            "gpus": list(map(str, self.settings.gpus)),
            **({"partitions": list(self.options.partitions)} if self.options.partitions else {}),
        }
        return replace(report, checked=sum(self.inspections[module.name].checked for module in selected), extra=extra)

    def _commands(self, names: Sequence[str]) -> list[str]:
        return commands_for([self.modules[name] for name in names], self.options.partitions)

    def _in_order(self, names: Collection[str]) -> list[str]:
        """Sorts the modules so that dependencies come first."""
        ordered: dict[str, None] = {}
        seen = set()

        def visit(name: str) -> None:
            seen.add(name)
            for other in self.modules[name].dependencies:
                if other in names and other not in seen:
                    visit(other)
            ordered[name] = None

        for name in sorted(names, key=lambda name: (len(self.modules[name].dependencies), name)):
            if name not in seen:
                visit(name)
        return list(ordered)

    def _selected(self, faults: Sequence[ModuleFault]) -> set[str]:
        return {found.module for found in faults if self.modules[found.module].is_selected}

    def _finding(self, finding: Finding, everywhere: Sequence[ModuleFault], errors: Sequence[ModuleFault]) -> Finding:
        """Adds to a finding where it comes from, which modules it breaks and which to rebuild."""
        blame, worst = everywhere[0].blame, errors or everywhere
        origins = {found.blame.origin or self._owner(found) for found in worst}
        origin = origins.pop() if len(origins) == 1 and finding.code != "not-audited" else ""
        for found in errors:
            self._errors[found.module].append(found.fault)
        if partitions := [name for found in worst for name in self._partitions_of(found.fault, found.module)]:
            finding = finding.with_keys(partitions=list(dict.fromkeys(partitions)))
        is_beyond_rebuilding = finding.is_unchecked or finding.code == "driver-too-old" or blame.why == "either"
        rebuild = [] if is_beyond_rebuilding else self._to_rebuild(errors)
        finding = finding.with_keys(
            links=links_to(finding, worst),
            origin=origin or None,
            affects=self._in_order(self._selected(errors)),
            seen_in=sorted(self._selected(everywhere)),
            rebuild=rebuild,
            commands=self._commands(rebuild),
            spread=self._spread(origin, {found.module for found in errors}),
            libraries=sorted({found.fault.library for found in everywhere} - {""}),
        )
        return self._worded(finding, blame, errors)

    def _worded(self, finding: Finding, blame: Blame, errors: Sequence[ModuleFault]) -> Finding:
        keys, words, fix = finding.extra, messages()["site"], finding.fix
        origin, rebuild, rows = keys["origin"] or "", keys["rebuild"], {"on": ", ".join(keys.get("partitions", ()))}
        if not errors:
            rows["in"] = abridged(keys["seen_in"], _MOST_NAMED)
        else:
            if origin or blame.why != "own":
                why = words["origins"].get(blame.why, "")
                rows["origin"] = why.format(origin=origin or "the system", suspects=abridged(blame.suspects))
            rows["in" if finding.is_unchecked else "breaks"] = abridged(keys["affects"], _MOST_NAMED)
            rows["rebuild"] = abridged(rebuild, _MOST_NAMED)
            if blame.why in ("nowhere", "either", "removed"):
                rows["exists"] = abridged(self._offering(errors[0]))
            if template := words["fixes"].get(blame.why):
                fix = template.format(origin=origin, rebuild=", ".join(rebuild), suspects=", ".join(blame.suspects))
            elif rebuild and blame.why in ("nowhere", "system") and "rebuild" not in fix:
                fix = words["or_rebuild"].format(fix=fix, rebuild=abridged(rebuild, _MOST_NAMED))
        return replace(finding, fix=fix, details=(*(row for row in rows.items() if row[1]), *finding.details))

    def _partitions_with(self, module: str) -> Sequence[str]:
        return list(self.modules[module].partitions or self.options.partitions)

    def _partitions_of(self, fault: Fault, module: str) -> Sequence[str]:
        """Returns the partitions that have the fault. One that no audit found, such as a refused load, is in all."""
        return [fault.facts["partition"]] if "partition" in fault.facts else self._partitions_with(module)

    def _owner(self, found: ModuleFault) -> str:
        return self.evidence.blamer.owner(found.fault.file, self.modules[found.module])

    def _offering(self, found: ModuleFault) -> list[str]:
        """Returns the modules with a copy of the missing library that defines all that the file needs."""
        holders = [name for name, seen in self.inspections.items() if found.fault.library in seen.libraries]
        user, path, files = self.modules[found.module], found.fault.file, Files(removed=self.options.removed)
        return [f"in {name}" for name in holders if _would_mend(self.modules[name], user, path, files)]

    def _to_rebuild(self, errors: Sequence[ModuleFault]) -> list[str]:
        """Returns the owner of each file that fails by itself, or else the lowest modules that make the file fail."""
        own: dict[tuple[str, str], list[Fault]] = {}
        for module, fault, _ in errors:
            own.setdefault((module, self.evidence.blamer.real(fault.file)), []).append(fault)
        names, broken_users = set(), set()
        for found in errors:
            (module, fault, blame), owner = found, self._owner(found)
            in_its_owner = own.get((owner, self.evidence.blamer.real(fault.file)), ())
            is_externals = owner and self.modules[owner].is_external  # it has no audit of its own to show that
            if blame.mend or is_externals or any(is_the_same(fault, other) for other in in_its_owner):
                names.add(blame.mend or owner)
            elif owner:
                broken_users.add(module)
        broken = names | broken_users
        lowest = {name for name in broken_users if broken.isdisjoint(self.modules[name].dependencies)}
        return self._in_order(names | lowest)

    def _spread(self, origin: str, broken: Collection[str]) -> list[list[str | None]]:
        """Returns [parent, module] for each broken one. The parent is the nearest broken dependency or the origin."""

        def nearest(name: str) -> str | None:
            below = (other for other in self.modules[name].dependencies if other in broken)
            return max(below, key=lambda other: len(self.modules[other].dependencies), default=origin or None)

        return [[nearest(name), name] for name in self._in_order(broken) if name != origin]

    def _status(self, module: Module, partition: str = "") -> str:
        def is_there(fault: Fault) -> bool:
            return not partition or partition in self._partitions_of(fault, module.name)

        # No waiver makes an unloadable or an unchecked module clean.
        if module.refusal:
            return "unloadable"
        if any(fault.is_failure and is_there(fault) for fault in self._errors[module.name]):
            return "broken"
        if any(fault.is_unchecked and is_there(fault) for fault in self.inspections[module.name].faults):
            return "unchecked"
        return "skipped" if module.skipped_because else "ok"

    def _row(self, module: Module) -> dict[str, Any]:
        inspection, errors = self.inspections[module.name], self._errors[module.name]
        partitions = {name: self._status(module, name) for name in self._partitions_with(module.name)}
        without_code = [fault for fault in errors if fault.code == "missing-device-code"]
        lacking = {gpu for fault in without_code for gpu in fault.facts.get("unserved", ())}
        through_others = {str(gpu): "none" for gpu in self.settings.gpus if str(gpu.plain) in lacking}
        return {
            "name": module.name,
            "status": self._status(module),
            "codes": sorted({fault.code for fault in errors}),
            "folders": list(module.roots),
            "checked": inspection.checked,
            "file": module.module_file,
            "gpus": {**inspection.gpus, **through_others},
            "built_for": list(inspection.built_for),
            **({"exercises": inspection.exercises} if self.options.verify else {}),
            **({"partitions": partitions} if partitions else {}),
        }


def _would_mend(holder: Module, user: Module, path: str, files: Files) -> bool:
    ours, theirs = user.environment.get("LD_LIBRARY_PATH"), holder.environment.get("LD_LIBRARY_PATH")
    folders = [ours, *holder.library_folders, theirs]
    system, file = System(files, {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}), files.elf(path)
    root = file and (
        system.start(path, file).program if file.is_program else system.start_host(file.machine).dlopen(path)
    )
    if not isinstance(root, Loaded) or absent_versions(root):
        return False
    return all(symbol.name.startswith(PYTHON_SYMBOL) for symbol in Binder().unresolved(root))
