"""Models the static TLS that glibc reserves for dlopen. See elf/dl-tls.c and elf/dl-reloc.c."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .process import Process
from .search import Loaded

OPTIONAL_TUNABLE = "glibc.rtld.optional_static_tls"
_DEFAULT_OPTIONAL, _DEFAULT_NAMESPACES = 512, 4
_PER_NAMESPACE = 288  # with the defaults, the surplus is 1664 bytes
_CONTROL_BLOCK_ALIGNMENT = {"x86_64": 64, "aarch64": 32, "ppc64le": 32}


class Overflow(NamedTuple):
    library: Loaded
    free: int
    alignment: int  # the most that the static area allows
    optional_needed: int  # a value of the tunable that makes everything fit

    @property
    def too_aligned(self) -> bool:
        return self.library.file.tls.alignment > self.alignment


def tunable(environment: Mapping[str, str], name: str, default: int) -> int:
    values = re.findall(rf"(?:^|:){re.escape(name)}=(0x[0-9a-fA-F]+|\d+)", environment.get("GLIBC_TUNABLES", ""))
    return int(values[-1], 16 if values[-1].startswith("0x") else 10) if values else default


def overflows(process: Process) -> list[Overflow]:
    environment, at_startup = process.search.environment, process.batches[0]
    optional = first_optional = tunable(environment, OPTIONAL_TUNABLE, _DEFAULT_OPTIONAL)
    blocks = [loaded.file.tls for loaded in at_startup]
    alignment = max(_CONTROL_BLOCK_ALIGNMENT[process.search.glibc.machine], *(tls.alignment for tls in blocks))
    # Rounding may leave up to one more alignment unit, so a block that might fit in it is not reported.
    free = tunable(environment, "glibc.rtld.nns", _DEFAULT_NAMESPACES) * _PER_NAMESPACE + optional + alignment
    placed, failed, total = set(at_startup), [], 0
    for library, required in _requests(process):
        tls = library.file.tls
        if library in placed or not tls.size:
            continue
        fits = tls.alignment <= alignment and tls.size <= free
        if required or (fits and tls.size <= optional):
            placed.add(library)
            if fits:
                free -= tls.size
                optional -= 0 if required else tls.size
            else:
                failed.append((library, free))
        total += tls.size + tls.alignment
    needed = 1 << (first_optional + total).bit_length()
    return [Overflow(library, left, alignment, needed) for library, left in failed]


def _requests(process: Process) -> Iterator[tuple[Loaded, bool]]:
    """Yields each library that asks for static TLS, and whether it requires it. Dependencies are relocated first."""
    for batch in process.batches[1:]:
        for loaded in reversed(batch):
            tls = loaded.file.tls
            if tls.initial_exec or tls.descriptors:
                yield loaded, tls.initial_exec
            for reference in tls.initial_exec_imports:
                owner = next((other for other in loaded.scope if other.file.symbols.binds(reference)), None)
                if owner:
                    yield owner, True
