"""What an nvcc command line compiles, and for which GPUs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ....gpu.cuda.capability import Capability
from ....gpu.cuda.toolkits import Release
from ....host.files import read_text
from ...cmake.generated import split_command

_TARGET = re.compile(r"(sm|compute|lto)_(\d+)(\d)([af]?)")
_OPTIONS = {
    **dict.fromkeys(("-gencode", "--generate-code"), "gencode"),
    **dict.fromkeys(("-arch", "--gpu-architecture"), "arch"),
    **dict.fromkeys(("-code", "--gpu-code"), "code"),
    **dict.fromkeys(("-optf", "--options-file"), "file"),
    **dict.fromkeys(("-I", "--include-path", "-isystem"), "include"),
    **dict.fromkeys(("-o", "-MF", "-MT", "-include", "-Xcompiler", "-Xptxas", "--compiler-options"), "other"),
}


class Code(NamedTuple):
    target: Capability
    is_ptx: bool

    def __str__(self) -> str:
        return f"{'compute' if self.is_ptx else 'sm'}_{self.target.number}{self.target.suffix}"


class NvccLine(NamedTuple):
    source: str
    codes: frozenset[Code]  # empty if nvcc chooses: its default includes old PTX, and `all` covers every GPU
    include_folders: tuple[str, ...] = ()
    is_optional: bool = False  # belongs to a target that the build may not make, or may not install

    def serves(self, gpu: Capability, toolkit: Release | None) -> bool:
        return not self.codes or any(code.target.runs_on(gpu.plain, code.is_ptx, toolkit) for code in self.codes)


def read_line(words: Sequence[str], folder: str, environment: Mapping[str, str]) -> NvccLine | None:
    """Parses a command in which nvcc, behind any launcher, compiles a CUDA source. Returns None for any other."""
    start = next((at for at, word in enumerate(words) if _is_nvcc(word)), None)
    if start is None:
        return None
    before, after = (environment.get(f"NVCC_{end}_FLAGS", "").split() for end in ("PREPEND", "APPEND"))
    found: dict[str, list[str]] = {kind: [] for kind in (*_OPTIONS.values(), "input")}
    for kind, value in _options([*before, *words[start + 1 :], *after], folder):
        found[kind].append(value)
    sources = [word for word in found["input"] if word.endswith((".cu", ".cpp", ".cc", ".cxx"))]
    if not sources or not (sources[-1].endswith(".cu") or "cu" in found["input"]):  # as in -x cu
        return None
    source, *includes = (os.path.normpath(os.path.join(folder, path)) for path in (sources[-1], *found["include"]))
    return NvccLine(source, _codes(found), tuple(includes))


def _is_nvcc(word: str) -> bool:
    return os.path.basename(word) in ("nvcc", "nvcc_wrapper")


def _options(words: Sequence[str], folder: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        kind = _OPTIONS.get(name)
        if kind and not equals:
            value = next(rest, "")
        if kind == "file" and depth < 4:
            for path in value.split(","):
                yield from _options(split_command(read_text(os.path.join(folder, path)), folder), folder, depth + 1)
        elif kind:
            yield kind, value
        elif word.startswith("-I"):
            yield "include", word[2:]
        elif not word.startswith("-"):
            yield "input", word


def _codes_in(text: str) -> list[Code]:
    # The GPU for lto_ code is chosen at link time, so assume that it runs wherever PTX would.
    return [
        Code(Capability(int(major), int(minor), suffix), kind != "sm")
        for kind, major, minor, suffix in _TARGET.findall(text)
    ]


def _codes(found: Mapping[str, list[str]]) -> frozenset[Code]:
    groups = [_codes_in(value.partition("code=")[2].partition("arch=")[0]) for value in found["gencode"]]
    if found["code"]:
        groups += map(_codes_in, found["code"])
    elif found["arch"]:  # the short form, which adds PTX
        named = _codes_in(found["arch"][-1])
        groups.append(named + [Code(code.target.plain, True) for code in named if not code.is_ptx])
    return frozenset(code for group in groups for code in group) if all(groups) else frozenset()
