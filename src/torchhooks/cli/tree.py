from __future__ import annotations

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..auditing.auditor import find_faults
from ..auditing.checks.program_loader import is_static
from ..auditing.installation.subject import Subject, absent_needs
from ..auditing.request import Request
from ..auditing.scan import locate
from ..binary.elf.dynamic import ElfFile
from ..binary.loader.search import Absent, Loaded
from ..errors import UsageError
from ..findings.report import SCHEMA
from ..findings.wording.phrases import plain
from ..settings.layers import load_settings


def run(arguments: Namespace) -> int:
    if os.path.isdir(arguments.file):
        raise UsageError(f"{arguments.file} is a directory; name one program or library")
    settings = load_settings(arguments.config)
    audit = find_faults(Request([arguments.file], dict(os.environ), settings, arguments.python, root=arguments.root))
    path = locate(audit.installation.files, arguments.file)
    file = audit.installation.files.read(path)
    if not isinstance(file, ElfFile):
        raise UsageError(f"cannot load {path}: {file.reason if file else 'it does not exist'}")
    subject = next((file.subject for file in audit.files if file.path == path), None)
    if subject is None or not (subject.load or is_static(file)):
        raise UsageError(f"cannot load {path}: this system has no loader for it")
    rows = list(_rows(subject)) if subject.load else []
    if arguments.format == "json":
        print(json.dumps({"schema": SCHEMA, "file": path, "libraries": rows}, indent=2))
    else:
        width = max((len(row["name"]) for row in rows), default=0)
        print(plain(path))
        for row in rows:
            print(plain(f"  {row['name']:<{width}}  {row['path'] or 'not found'}  ({row['why']})"))
    return 1 if any(map(absent_needs, subject.objects)) else 0


def _rows(subject: Subject) -> Iterator[dict[str, Any]]:
    """Yields a row for each library in the loader's own order: preloads, then breadth first."""
    seen: set[Loaded | str] = {subject.root}
    preloads = [preload for preload in subject.process.batches[0] if preload.place.via == "LD_PRELOAD"]
    needs = [(subject.root, preload) for preload in preloads]
    for user, need in [*needs, *((loaded, need) for loaded in subject.objects for need in loaded.needs.values())]:
        key = need.name if isinstance(need, Absent) else need
        if key in seen:
            continue
        seen.add(key)
        reason = f"for {os.path.basename(user.path)}, "
        if isinstance(need, Absent):
            reason += f"{need.path} is in the way: {need.reason}" if need.path else "on no search path"
            yield {"name": need.name, "path": None, "via": "not found", "needed_by": user.path, "why": reason}
            continue
        earlier = f", already loaded ({need.stage})" if need.stage != subject.root.stage else ""
        name = next((name for name, needed in user.needs.items() if needed is need), need.name)
        yield {
            "name": name,
            "path": need.path,
            "via": need.place.via,
            "needed_by": user.path,
            "why": reason + need.search_rule + earlier,
        }
