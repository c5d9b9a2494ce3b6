"""LZ4 and Zstandard through the system's libraries, so that no compiled package is required."""

from __future__ import annotations


def decompress(codec: str, data: bytes, size: int) -> bytes | None:
    """None where the library is absent or the data is damaged."""
    try:
        import ctypes  # some site-built Pythons lack it

        output = ctypes.create_string_buffer(size)
        if codec == "lz4":
            written = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe(data, output, len(data), size)
        else:
            function = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
            function.restype = ctypes.c_ssize_t
            written = function(output, ctypes.c_size_t(size), data, ctypes.c_size_t(len(data)))
    except (ImportError, OSError, AttributeError):
        return None
    return output.raw[:written] if written >= 0 else None
