"""AMD target IDs, which name a processor and optionally the state of its features.

https://llvm.org/docs/AMDGPUUsage.html#target-id
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import UsageError
from ...knowledge import table

_SPELLING = re.compile(r"(gfx\d{2,3}[\da-f]|gfx\d+(?:-\d)?-generic|amdgcnspirv)((?::(?:sramecc|xnack)[+-])*)", re.A)


class AmdTarget(NamedTuple):
    processor: str
    sramecc: str = ""  # "+", "-", or "" for either state
    xnack: str = ""

    def __str__(self) -> str:
        features = {"sramecc": self.sramecc, "xnack": self.xnack}
        return self.processor + "".join(f":{name}{state}" for name, state in features.items() if state)

    @property
    def plain(self) -> AmdTarget:
        """The GPU itself. Unlike a CUDA capability's suffix, the features belong to the GPU, so they are kept."""
        return self

    def runs_on(self, gpu: AmdTarget) -> bool:
        """Whether this code runs on `gpu`, by the runtime's rules. An unstated feature matches either state."""
        members = table("rocm")["generic"].get(self.processor, ())
        if self.processor not in (gpu.processor, "amdgcnspirv") and gpu.processor not in members:
            return False
        return all(not (ours and its) or ours == its for ours, its in zip(self[1:], gpu[1:]))


def target_in(text: str) -> AmdTarget | None:
    """Returns the target that a bundle's id or a file name contains, if any."""
    found = _SPELLING.search(text)
    return _target(found) if found else None


def _target(found: re.Match[str]) -> AmdTarget:
    return AmdTarget(found[1], **{feature[:-1]: feature[-1] for feature in found[2].split(":") if feature})


def parse_targets(value: object) -> tuple[AmdTarget, ...]:
    """Parses a string or list of targets, and returns them in order and without duplicates."""
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    targets = []
    for word in re.findall(r"""[^\s,;"']+""", text):
        found = _SPELLING.fullmatch(word.lower())
        if not found or any(found[2].count(feature) > 1 for feature in ("sramecc", "xnack")):
            raise UsageError(f"{word!r} is not an AMD GPU; write them like gfx90a,gfx942 or gfx90a:xnack-")
        targets.append(_target(found))
    return tuple(dict.fromkeys(targets))


def as_one_list(gpus: Sequence[AmdTarget]) -> list[AmdTarget]:
    """Drops a feature unless all of a processor's targets state it, as Clang requires. Such code runs either way."""

    def agreed(gpu: AmdTarget) -> AmdTarget:
        alike = [other for other in gpus if other.processor == gpu.processor]
        sramecc, xnack = all(other.sramecc for other in alike), all(other.xnack for other in alike)
        return AmdTarget(gpu.processor, gpu.sramecc if sramecc else "", gpu.xnack if xnack else "")

    return list(dict.fromkeys(map(agreed, gpus)))
