"""Finds out which architecture suffixes the build's CMake accepts in CUDAARCHS."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from functools import cache

from ...host.children import output_of
from ...host.files import read_text

_VALIDATORS = ("Internal/CMakeCUDAArchitecturesValidate.cmake", "CMakeDetermineCUDACompiler.cmake")
_RULE = re.compile(r'_ARCHITECTURES MATCHES "(\^\(\[0-9\][^"]*)"')
_WITHOUT_CMAKE = "a"  # the build may fetch a CMake, and every release since 3.25 accepts this suffix


def accepted_suffixes(environment: Mapping[str, str], named: str | None = None) -> str:
    cmake = named or shutil.which("cmake", path=environment.get("PATH", os.defpath))
    return _suffixes_of(cmake) if cmake else _WITHOUT_CMAKE


@cache
def _suffixes_of(cmake: str) -> str:
    """Tests each suffix with this CMake's own validation pattern. A real configure run needs nvcc and is slow."""
    command = [cmake, "-P", os.path.join(os.path.dirname(os.path.abspath(__file__)), "root.cmake")]
    root = output_of(command).partition("-- ")[2].strip()
    if not root:
        return _WITHOUT_CMAKE
    rule = _RULE.search("".join(read_text(f"{root}/Modules/{name}") for name in _VALIDATORS))
    # A CMake without the rule passes any list on to nvcc.
    return "".join(suffix for suffix in "af" if rule is None or re.search(rule[1], f"100{suffix}-real"))
