"""unsafe-rpath: a run path into the build tree, or one that depends on the working folder."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ..elf.dynamic import ElfFile
from ..findings import ERROR, WARNING, Finding, Site
from ..loader.files import is_within
from ..loader.search import Search
from .context import Context, short


def check(context: Context, search: Search, path: str, file: ElfFile, build_folders: Sequence[str]) -> None:
    run_path = file.runpath or file.rpath
    for entry in run_path.split(":") if run_path else ():
        anchored = entry.startswith(("$ORIGIN", "${ORIGIN}"))
        if not anchored and not entry.startswith("/"):
            finding = Finding(
                "unsafe-rpath",
                WARNING,
                "a run path has an empty or relative entry, so what loads depends on the working folder",
                "remove the entry, or start it with $ORIGIN",
                (Site(path),),
                (("entry", f"{entry!r} in {short(path)}"),),
            )
            context.causes.add("relative", finding, keep_details=True)
            continue
        for build in build_folders:
            # A file that lies in the build tree itself moves with its $ORIGIN.
            if anchored and is_within(context.files.real(path), build):
                continue
            folder = context.files.real(search.expand(entry, os.path.dirname(path)) if anchored else entry)
            if is_within(folder, build) and not any(is_within(folder, kept) for kept in context.kept_folders):
                finding = Finding(
                    "unsafe-rpath",
                    ERROR,
                    f"the run path of {short(path)} leads into the build tree, which will be removed",
                    "install the libraries that it needs and point at them with $ORIGIN (CMake: CMAKE_INSTALL_RPATH)",
                    (Site(path),),
                    (("entry", entry),),
                )
                context.causes.add("build tree", finding)
