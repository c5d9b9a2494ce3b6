"""cpu-only-build: a CUDA build whose CUDA sources were silently skipped."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

from ..findings import ERROR, Finding, Site
from ..knowledge.fixes import few


def check(
    cuda_sources: Sequence[str], binaries: Sequence[str], has_device_code: bool, shipped_sources: Collection[str]
) -> list[Finding]:
    """Sources that are installed too are compiled at run time, and a package without binaries compiled nothing."""
    skipped = [path for path in cuda_sources if os.path.basename(path) not in shipped_sources]
    if has_device_code or not binaries or not skipped:
        return []
    return [
        Finding(
            "cpu-only-build",
            ERROR,
            "this is a CUDA build with CUDA sources, but nothing that it installed has device code",
            "set the package's own switch for building without a visible GPU (often FORCE_CUDA=1; see its setup.py), "
            "or set FORCE_CUDA=0 to say that the CPU alone is meant",
            tuple(map(Site, binaries)),
            (("skipped", few(skipped)),),
        )
    ]
