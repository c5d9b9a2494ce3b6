"""Guesses whether a source file has kernels, from its text and the project's own headers."""

import os
import re
from functools import cache

from ....host.files import read_text
from .command import NvccLine

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)', re.M)
_LIBRARY_KERNELS = re.compile(r"__global__|__device__|<<<|_LAMBDA|(thrust|cub|cutlass|Kokkos)\b|(?i:gpu_kernel|launch)")
_MOST_HEADERS = 200


@cache
def _code(path: str) -> str:
    return _COMMENT.sub("", read_text(path))


def _with_headers(line: NvccLine, root: str) -> list[str]:
    folders = [folder for folder in line.include_folders if f"{folder}/".startswith(f"{root}/")]
    paths = [line.source]
    for path in paths:
        for name in _INCLUDE.findall(_code(path)):
            places = (os.path.normpath(os.path.join(folder, name)) for folder in (os.path.dirname(path), *folders))
            header = next(filter(os.path.isfile, places), None)
            if header and header not in paths and len(paths) < _MOST_HEADERS:
                paths.append(header)
    return [_code(path) for path in paths]


def has_kernels(line: NvccLine, root: str) -> bool:
    if "__global__" in _code(line.source):
        return True
    texts = _with_headers(line, root)
    return any("__global__" in text for text in texts) and any("<<<" in text or "Launch" in text for text in texts)


def may_have_kernels(line: NvccLine, root: str) -> bool:
    """Whether the source might have kernels. A source that the build has yet to generate might."""
    return not os.path.exists(line.source) or any(map(_LIBRARY_KERNELS.search, _with_headers(line, root)))
