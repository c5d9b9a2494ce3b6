"""Extracts the qualified name from a mangled C++ symbol, and demangles symbols with c++filt.

https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling
"""

import re
from collections.abc import Iterable

_START = re.compile(r"_Z(?:Th\w+?_|Tv\w+?_\w+?_)?(T[VTISHW]|GV)?Z?(N[rVK]*[RO]?)?")
_LENGTH = re.compile(r"(B?)(\d{1,4})")
_SPECIAL_MEMBER = re.compile(r"[CD]\d|[a-z][a-zA-Z]")
_STD_SHORTHANDS = {"St": ["std"], "Ss": ["std", "basic_string"], "Sa": ["std", "allocator"]}
_ABI_NAMESPACE = re.compile(r"__cxx11|__1|lts_\d\w*")


def qualified_name(symbol: str) -> tuple[str, ...]:
    """Returns the namespaces and name, up to any template arguments: `_ZN4gloo7barrierEv` gives (gloo, barrier).

    Type information and vtables get their two-letter kind as a last part. A C symbol gives ().
    """
    start = _START.match(symbol)
    if start is None:
        return ()
    special, nested = start.groups()
    position = start.end()
    parts = list(_STD_SHORTHANDS.get(symbol[position : position + 2], []))
    position += 2 if parts else 0
    while True:
        length = _LENGTH.match(symbol, position)
        if length:
            position = length.end() + int(length[2])
            if not length[1]:  # B marks an ABI tag
                parts.append(symbol[length.end() : position])
        elif member := _SPECIAL_MEMBER.match(symbol, position):
            parts.append(member[0])
            break
        if not (length and nested):
            break
    return (*parts, special) if special and parts else tuple(parts)


def abi_neutral_name(symbol: str) -> tuple[str, ...]:
    """Returns the qualified name without the inline namespaces that only mark an ABI."""
    return tuple(part for part in qualified_name(symbol) if not _ABI_NAMESPACE.fullmatch(part))


def demangle(symbols: Iterable[str]) -> dict[str, str]:
    """Maps each symbol to its readable name. Without c++filt the names stay mangled."""
    names = {symbol: symbol for symbol in symbols}
    mangled = [name for name in names if re.fullmatch(r"_Z[\w.$]+", name, re.ASCII)]
    if not mangled:
        return names
    import subprocess  # a clean audit never needs it

    try:
        result = subprocess.run(
            ["c++filt"], input="\n".join(mangled) + "\n", capture_output=True, text=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return names
    return {**names, **dict(zip(mangled, result.stdout.splitlines()))}
