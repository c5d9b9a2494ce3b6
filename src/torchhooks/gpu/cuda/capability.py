"""CUDA compute capabilities, as people type them."""

from __future__ import annotations

import re
from typing import NamedTuple

from ...errors import UsageError
from ...knowledge import table

_SPELLING = re.compile(
    r"(?:sm_?|compute_?)?(?:([1-9]\d?)\.(\d)|([1-9]\d?)(\d))([af]?)(?:-real)?(\+ptx|-virtual)?", re.I | re.A
)
_FIRST_MAJOR = 2


class Capability(NamedTuple):
    major: int
    minor: int
    suffix: str = ""  # "a": exactly this GPU; "f": its family
    ptx: bool = False

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    @property
    def plain(self) -> Capability:
        return Capability(self.major, self.minor)

    @property
    def target(self) -> Capability:
        return self._replace(ptx=False)

    @property
    def is_jetson(self) -> bool:
        return str(self.plain) in table("cuda")["jetson"]

    @property
    def other_name(self) -> Capability | None:
        """The same GPU, as other CUDA releases number it."""
        for old, new in table("cuda")["renamed"].items():
            if str(self.plain) in (old, new):
                major, minor = (new if str(self.plain) == old else old).split(".")
                return self._replace(major=int(major), minor=int(minor))
        return None

    def runs_on(self, gpu: Capability, as_ptx: bool, toolkit: tuple[int, int] | None = None) -> bool:
        """Whether code built for this target, by the CUDA release `toolkit`, runs on `gpu`."""
        names = [gpu.plain, *filter(None, [gpu.plain.other_name])]
        if self.plain in names:
            return True
        if self.suffix == "a" or self.plain > max(names):
            return False
        if as_ptx and not self.suffix:
            return True
        if self.major != max(names).major or self.is_jetson:
            return False
        return not gpu.is_jetson or (toolkit is not None and toolkit >= tuple(table("cuda")["jetson_unified"]))


def parse_capabilities(value: object) -> tuple[Capability, ...]:
    """Parses a string or list of capabilities, and returns them sorted and without duplicates."""
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    found: dict[Capability, bool] = {}
    for word in re.findall(r"""[^\s,;"']+""", re.sub(r"\s*\+\s*", "+", text)):
        if word.upper() == "+PTX" and found:
            found[list(found)[-1]] = True
            continue
        match = _SPELLING.fullmatch(word)
        if not match or int(match[1] or match[3]) < _FIRST_MAJOR:
            hint = "name AMD GPUs with amdgpu" if word.startswith("gfx") else "write them like 8.0,9.0a or sm_80"
            raise UsageError(f"{word!r} is not a CUDA compute capability; {hint}")
        target = Capability(int(match[1] or match[3]), int(match[2] or match[4]), match[5].lower())
        found[target] = found.get(target, False) or bool(match[6])
    return tuple(target._replace(ptx=ptx) for target, ptx in sorted(found.items()))
