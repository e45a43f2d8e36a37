"""Input past a stated limit is refused by name, in a process whose memory is capped."""

import bz2
import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest

from lexax import data
from lexax.data.io.nesting import MAX_NESTING, parse_json

CAPPED = """
import json, os, resource, sys
from lexax import data, zoo
from lexax.data.io import images
from lexax.data.readers import questions
from lexax.zoo import load

def words(path):
    return data.encode_words(data.read_corpus(path)).counts.sum()

def image(path):
    return images.decode(images.as_bytes(path), 32)

def parallel(path):
    return data.read_pairs([path, path])

held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
for reader, path in json.loads(sys.argv[1]):
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_DATA, (held + 400 * 2**20,) * 2)
        try:
            print(eval(reader)(path), flush=True)
        except data.UserError as error:
            print(error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""
MEGABYTE = 2**20


def bomb(start, filler):
    """It expands to 16 GB, as bzip2 streams end to end."""
    return bz2.compress(start) + bz2.compress(filler * (4 * MEGABYTE // len(filler))) * 4096


def tar_header(kind):
    (entry := tarfile.TarInfo("member")).size, entry.type = 2**32, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("member", "a b")
        archive.getinfo("member").file_size = 2**32 - 2
    return file.getvalue()


def png(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)) + chunk(b"IDAT")


DEEP = b'{"text": ' * 500 + b"1" + b"}" * 500
CASES = {
    "a line.bz2": ("parallel", lambda: bomb(b"", b"word "), "longer than the limit of 1,048,576 characters"),
    "a word.bz2": ("words", lambda: bomb(b"", b"x"), "with no space between them"),
    "a corpus.bz2": ("data.read_corpus", lambda: bomb(b"", b"word " * 999 + b"\n"), "limit of 200 times"),
    "a document.json.bz2": ("questions.read_questions", lambda: bomb(b"[", b"1,"), "limit of 200 times"),
    "a member.tar.bz2": ("data.read_documents", lambda: bomb(tar_header(tarfile.REGTYPE), b"a"), "limit of 200 times"),
    "a name.tar.bz2": ("data.read_documents", lambda: bomb(tar_header(b"L"), b"a"), "limit of 200 times"),
    "a member.zip": ("data.read_documents", zipped, "limit of 200 times"),
    "vectors.bz2": ("zoo.load", lambda: bomb(b"999999999 999\n", b"a " + bytes(3996)), "limit of 200 times"),
    "an image.png": ("image", lambda: png(60_000), "limit of 67,108,864 pixels"),
    "deep.jsonl": ("data.read_documents", lambda: DEEP, "limit of 100 levels"),
    "deeper.json": ("questions.read_questions", lambda: b"[" * MEGABYTE, "limit of 100 levels"),
    "one line of 100 MB": ("words", lambda: b"one two three four a " * 5_000_000, "25000000"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    folder = tmp_path_factory.mktemp("limits")
    for name, (_, content, _) in CASES.items():
        (folder / name).write_bytes(content())
    jobs = json.dumps([(reader, str(folder / name)) for name, (reader, _, _) in CASES.items()])
    finished = subprocess.run([sys.executable, "-c", CAPPED, jobs], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return dict(zip(CASES, finished.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_under_a_cap_on_memory(name, outcomes):
    assert CASES[name][2] in outcomes[name]


def test_nesting_is_allowed_up_to_its_limit():
    assert parse_json("[" * MAX_NESTING + "]" * (MAX_NESTING - 1) + ", []]", "file")[1] == []
    with pytest.raises(data.UserError, match="file: the JSON is nested"):
        parse_json("[" * (MAX_NESTING + 1) + "]" * (MAX_NESTING + 1), "file")


@pytest.mark.parametrize(
    ("cause", "spoil"), [("truncated", lambda tar: tar[:1100]), ("damaged", lambda tar: tar[:1030] + b"?" + tar[1031:])]
)
def test_a_tar_does_not_end_silently_at_a_bad_header(cause, spoil, tmp_path):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name in "ab":
            (entry := tarfile.TarInfo(name)).size = 4
            archive.addfile(entry, io.BytesIO(b"text"))
    (tmp_path / "set.tar").write_bytes(spoil(file.getvalue()))
    with pytest.raises(data.UserError, match=f"it is {cause}"):
        data.read_documents(tmp_path / "set.tar")
