"""Decompresses LZ4 and Zstandard with the system's libraries, so that no compiled package is required."""

from __future__ import annotations


def decompress(codec: str, data: bytes, size: int) -> bytes | None:
    """Returns the decompressed data, or None if the library is missing or the data is damaged."""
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


def decompress_start(codec: str, data: bytes, most: int) -> bytes | None:
    """Decompresses at most `most` bytes. Returns None if the library is missing or the data is damaged."""
    if codec == "zlib":
        import zlib

        try:
            return zlib.decompressobj().decompress(data, most)
        except zlib.error:
            return None
    try:
        import ctypes

        zstd = ctypes.CDLL("libzstd.so.1")
        zstd.ZSTD_createDStream.restype, zstd.ZSTD_decompressStream.restype = ctypes.c_void_p, ctypes.c_ssize_t
    except (ImportError, OSError, AttributeError):
        return None
    packed, output = ctypes.create_string_buffer(data), ctypes.create_string_buffer(most)
    buffer = ctypes.c_size_t * 3  # address, size and position, as in ZSTD_inBuffer and ZSTD_outBuffer
    reading, writing = buffer(ctypes.addressof(packed), len(data), 0), buffer(ctypes.addressof(output), most, 0)
    stream = ctypes.c_void_p(zstd.ZSTD_createDStream())
    status = zstd.ZSTD_decompressStream(stream, writing, reading)
    zstd.ZSTD_freeDStream(stream)
    return output.raw[: writing[2]] if status >= 0 else None
