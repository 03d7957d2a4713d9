"""Blanks every module of a dump but that of scenes.cu, as the others are NVIDIA's. usage: trim.py DUMP OUT.gz"""

import gzip
import struct
import sys
from pathlib import Path

IMAGE_TYPES = (0x80000006, 0x80000007)

dump = bytearray(Path(sys.argv[1]).read_bytes())
(headers,) = struct.unpack_from("<Q", dump, 40)
for header in range(headers, len(dump), 64):
    kind, offset, size = struct.unpack_from("<4xI16xQQ", dump, header)
    if kind in IMAGE_TYPES and b"store_and_leave" not in dump[offset : offset + size]:
        dump[offset : offset + size] = bytes(size)
        dump[header : header + 64] = bytes(64)
Path(sys.argv[2]).write_bytes(gzip.compress(dump, mtime=0))
