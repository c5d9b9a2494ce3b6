"""Decompresses zlib, LZ4 and Zstandard. It uses the system's libraries, so that no compiled package is required."""

from __future__ import annotations


def decompress(codec: str, data: bytes, most: int, is_whole: bool = True) -> bytes | None:
    """Returns at most `most` bytes, or None if the library is missing or the data is damaged."""
    import zlib

    try:
        if codec == "zlib":
            return zlib.decompressobj().decompress(data, most)
        import ctypes  # some site-built Pythons lack it

        packed, output = ctypes.create_string_buffer(data), ctypes.create_string_buffer(most)
        if codec == "lz4":
            written = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe(packed, output, len(data), most)
            return output.raw[:written] if written >= 0 else None
        zstd = ctypes.CDLL("libzstd.so.1")
        zstd.ZSTD_createDStream.restype, zstd.ZSTD_decompressStream.restype = ctypes.c_void_p, ctypes.c_ssize_t
    except (ImportError, OSError, AttributeError, zlib.error):
        return None
    buffer = ctypes.c_size_t * 3  # address, size and position, as in ZSTD_inBuffer and ZSTD_outBuffer
    reading, writing = buffer(ctypes.addressof(packed), len(data), 0), buffer(ctypes.addressof(output), most, 0)
    stream = ctypes.c_void_p(zstd.ZSTD_createDStream())
    status = zstd.ZSTD_decompressStream(stream, writing, reading)  # above 0 if the frame has not ended
    zstd.ZSTD_freeDStream(stream)
    return None if status < 0 or (status and is_whole) else output.raw[: writing[2]]
