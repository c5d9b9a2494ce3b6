"""page-alignment: segments aligned for 4K pages, on a machine whose kernels may use 64K."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import LinkWith
from ..installation.installation import Installation
from ..installation.subject import Subject

_LARGE_PAGE = 65536


class SmallPages(NamedTuple):
    machine: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    file, page_size = subject.file, installation.request.settings.page_size
    if subject.path not in installation.audited or file.machine == "x86_64":
        return
    if file.page_alignment >= (page_size or _LARGE_PAGE):
        return
    if page_size is None and file.machine == os.uname().machine:
        page_size = os.sysconf("SC_PAGE_SIZE")
    elif page_size is None and file.machine == "ppc64le":
        page_size = _LARGE_PAGE  # every distribution's POWER kernel
    facts = {"alignment": file.page_alignment, "may_fit": page_size is None or file.page_alignment >= page_size}
    remedy = LinkWith(f"-Wl,-z,max-page-size={_LARGE_PAGE}")
    yield Fault("page-alignment", SmallPages(file.machine), (remedy,), subject.path, facts=facts)
