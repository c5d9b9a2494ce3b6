"""page-alignment: segments aligned for 4K pages, on a machine whose kernels may use 64K."""

from __future__ import annotations

import os

from ..elf.dynamic import ElfFile
from ..findings import ERROR, WARNING, Finding, Site
from ..knowledge.fixes import fix
from .context import Context, short

_LARGE_PAGE = 65536


def check(context: Context, path: str, file: ElfFile, page_size: int | None) -> None:
    if file.machine == "x86_64" or file.page_alignment >= (page_size or _LARGE_PAGE):
        return
    if page_size is None and file.machine == os.uname().machine:
        page_size = os.sysconf("SC_PAGE_SIZE")
    elif page_size is None and file.machine == "ppc64le":
        page_size = _LARGE_PAGE  # every distribution's POWER kernel
    finding = Finding(
        "page-alignment",
        ERROR if page_size and file.page_alignment < page_size else WARNING,
        f"{short(path)} is aligned to {file.page_alignment} bytes, too little for {file.machine} with 64K pages",
        fix(context.tool, "link_flag", flag="-Wl,-z,max-page-size=65536"),
        (Site(path),),
    )
    context.causes.add(file.machine, finding)
