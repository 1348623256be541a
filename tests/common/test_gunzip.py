import gzip
import io
import random
import zlib

import pytest

from dohwatch_common.streams import BrokenStream, opened

CONTENT = random.Random(0).randbytes(150_000) + bytes(3_000_000) + random.Random(1).randbytes(9000)
PACKED = gzip.compress(CONTENT)


def read(packed, into):
    buffer = memoryview(bytearray(100_003))
    with opened(io.BytesIO(packed), None) as read_into:
        while count := read_into(buffer):
            into += buffer[:count]
    return into


@pytest.mark.parametrize("padding", [0, 3, 200_000])
def test_members_are_read_in_turn_through_any_padding(padding):
    packed = bytes(padding).join([PACKED, gzip.compress(b""), PACKED, b""])
    assert read(packed, bytearray()) == 2 * CONTENT


@pytest.mark.parametrize("cut", [1, 8, 5000, 10_000, len(PACKED) - 100])
def test_a_cut_file_gives_every_byte_that_zlib_can_recover(cut):
    got = bytearray()
    with pytest.raises(BrokenStream, match="ends early"):
        read(PACKED[:-cut], got)
    assert got == zlib.decompressobj(31).decompress(PACKED[:-cut])


def test_what_follows_the_last_member_costs_none_of_it():
    got = bytearray()
    with pytest.raises(BrokenStream):
        read(PACKED + b"not gzip", got)
    assert got == CONTENT


def test_a_wrong_checksum_is_noticed():
    with pytest.raises(BrokenStream, match="check"):
        read(PACKED[:-8] + bytes(4) + PACKED[-4:], bytearray())
