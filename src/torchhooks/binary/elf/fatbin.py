"""Reads which GPU architectures a file has code for, from its NVIDIA fatbins.

The format is unpublished. These layouts agree with cuobjdump on nvcc's output, and a test keeps them so.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from .compression import decompress
from .header import Section, named_sections
from .source import ElfError, Source

_MAGIC = 0xBA55ED50
_CONTAINER = struct.Struct("<I2xHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_KINDS = {1: "ptx", 2: "cubin"}
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000
_LINKED, _RELOCATABLE = b".nv_fatbin", b"__nv_relfatbin"
_KERNEL_MARK = {"cubin": b".text.", "ptx": b".entry"}
_MOST_UNPACKED = 1 << 24
_SURELY_HAS_KERNELS = 1 << 16
# Used only if an image cannot be unpacked: nvcc's empty images are smaller than this.
_LEAST_SIZE_WITH_KERNELS = {"cubin": 2400, "ptx": 90}


class Image(NamedTuple):
    kind: str  # "cubin" or "ptx"
    number: int  # 90 for sm_90
    suffix: str  # "", "a" or "f"
    offset: int
    stored_size: int
    size: int
    codec: str
    version: tuple[int, int]  # for PTX, the ISA version

    def __str__(self) -> str:
        return f"{'sm' if self.kind == 'cubin' else 'compute'}_{self.number}{self.suffix}"


class Container(NamedTuple):
    """The images made from one source file."""

    images: tuple[Image, ...]
    relocatable: bool
    span: tuple[int, int] = (0, 0)  # its offset and size in the file, with its header


def read_containers(source: Source, sections: Iterable[tuple[bytes, Section]] | None = None) -> list[Container]:
    containers = []
    for name, section in named_sections(source) if sections is None else sections:
        if name not in (_LINKED, _RELOCATABLE):
            continue
        offset, end = section.offset, section.offset + section.size
        if end > source.size:
            raise ElfError("the file ends inside its fatbin")
        while offset + _CONTAINER.size <= end:
            magic, header_size, size = source.unpack(_CONTAINER, offset, "fatbin")
            if magic == 0:
                offset = source.past_zeros(offset, end, "fatbin")
                continue
            if magic != _MAGIC or header_size < _CONTAINER.size or offset + header_size + size > end:
                raise ElfError(f"its fatbin is damaged at byte {offset}")
            span = offset, header_size + size
            offset += header_size
            containers.append(Container(_images(source, offset, offset + size), name == _RELOCATABLE, span))
            offset += size
    return containers


def _images(source: Source, offset: int, end: int) -> tuple[Image, ...]:
    images = []
    while offset < end:
        entry = source.unpack(_ENTRY, offset, "fatbin")
        kind, header_size, padded, packed, minor, major, number, flags, unpacked = entry
        if header_size < _ENTRY.size or offset + header_size + padded > end:
            raise ElfError(f"its fatbin is damaged at byte {offset}")
        offset += header_size
        if kind in _KINDS:
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            codec = "zstd" if flags & _ZSTD else "lz4" if flags & _LZ4 else ""
            stored, size = (min(packed, padded), unpacked) if codec else (padded, padded)
            images.append(Image(_KINDS[kind], number, suffix, offset, stored, size, codec, (major, minor)))
        offset += padded
    return tuple(images)


def has_kernels(source: Source, container: Container) -> bool:
    """Whether the container has any kernel. nvcc emits a container even for a source file with no device code."""
    if not container.images:
        return False
    image = max(container.images, key=lambda image: image.size)
    if max(image.size, image.stored_size) >= _SURELY_HAS_KERNELS:
        return True
    data = _unpacked(source, image)
    return image.size >= _LEAST_SIZE_WITH_KERNELS[image.kind] if data is None else _KERNEL_MARK[image.kind] in data


def toolkit_of(source: Source, container: Container) -> tuple[int, int] | None:
    """Returns the CUDA release that built the container. Cubins record it only from CUDA 13 on."""
    cubins = [image for image in container.images if image.kind == "cubin" and image.size <= _MOST_UNPACKED]
    data = _unpacked(source, min(cubins, key=lambda image: image.size)) if cubins else None
    release = re.search(rb"Cuda compilation tools, release (\d\d)\.(\d+)", data or b"")
    return (int(release[1]), int(release[2])) if release else None


def _unpacked(source: Source, image: Image) -> bytes | None:
    stored = source.read(image.offset, image.stored_size, "fatbin")
    return decompress(image.codec, stored, image.size) if image.codec else stored
