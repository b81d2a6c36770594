"""What is past a stated limit is refused before it is held in memory."""

import subprocess
import sys

import pytest

# It may allocate only this much more than it has after its imports.
SCRIPT = """
import io, resource, struct, sys, zlib
from pathlib import Path
import psutil
from pydantic import ValidationError
from fedfill import InputError
from fedfill.data.classes import ClassMap
from fedfill.data.entry import UnreadableError
from fedfill.data.files import File
from fedfill.engine.generation.captions import Summary
from fedfill.modalities.audio import waves
from fedfill.modalities.image import decoding
from fedfill.settings import resolve
from fedfill.storage.message import Message
from fedfill.storage.store import Store

home = Path(sys.argv[1])
def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
def sparse(name, start, size):
    with (home / name).open("wb") as file:
        file.write(start)
        file.truncate(size)
    return File(str(home / name))

header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 8, 6, 0, 0, 0))
png = b"\\x89PNG\\r\\n\\x1a\\n" + header + chunk(b"IDAT", zlib.compress(bytes(10**6)))
form = struct.pack("<IHHIIHH", 16, 1, 1, 16000, 16000, 1, 8)
wav = b"RIFF" + struct.pack("<I", 40_000_036) + b"WAVEfmt " + form
wav += b"data" + struct.pack("<I", 40_000_000)
clip, huge = sparse("long.wav", wav, 40_000_044), sparse("huge", b"", 3 * 10**9)
cap = psutil.Process().memory_info().data + 100 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for attempt in (
    lambda: bytearray(200 * 2**20),
    lambda: decoding.decode(png),
    lambda: decoding.decode(huge),
    lambda: waves.decode(clip),
    lambda: Summary(captions=["x" * 2001]),
    lambda: ClassMap.from_labels(map(str, range(10_001)), {}),
    lambda: Store(home).read("huge", most_bytes=2 * 10**9),
    lambda: Message.from_bytes((10**12).to_bytes(8, "little") + b"{}"),
    lambda: resolve(file=home / "huge"),
):
    try:
        attempt()
    except (InputError, UnreadableError, ValueError, MemoryError) as error:
        print(type(error).__name__, " ".join(str(error).split()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a process's data")
def test_each_limit_holds_under_a_memory_cap(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], capture_output=True, text=True)
    expected = [
        "MemoryError",  # so the cap works
        "limit of 64,000,000 pixels",
        "limit of 500 MB",
        "limit of 600 s",
        "at most 2000 characters",
        "2 to 10,000 classes",
        "limit of 2,000,000,000 bytes",
        "ValueError",
        "1,000,000 bytes allowed",
    ]
    lines = done.stdout.splitlines()
    assert len(lines) == len(expected), done.stdout + done.stderr
    assert [
        (want, line) for want, line in zip(expected, lines, strict=True) if want not in line
    ] == []
