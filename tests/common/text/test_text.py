import gzip
import os

import pytest

from dohwatch_common.errors import InputError
from dohwatch_common.text.lines import MAX_LINE, items, open_text
from tests.common.text.files import opened

LIST = "# resolvers\none.example\n\n  two.example  # ours\n"


@pytest.mark.parametrize(
    "content",
    [
        LIST,
        LIST.rstrip(),
        LIST.replace("\n", "\r\n"),
        LIST.replace("\n", "\r"),
        "\N{BYTE ORDER MARK}" + LIST,
        gzip.compress(LIST.encode(), mtime=0),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, content):
    with opened(tmp_path, content) as text:
        assert list(items(text)) == [(2, "one.example"), (4, "two.example")]


def test_lines_and_characters_survive_the_edges_of_blocks(tmp_path):
    lines = [f"{number}" + "é" * (number % 97) for number in range(40_000)]
    with opened(tmp_path, "\r\n".join(lines)) as text:
        assert next(text.top()) == (1, "0")
        assert list(items(text)) == list(enumerate(lines, 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\ncafé\n".encode("latin-1"), "line 3: not UTF-8"),
        ("a\n".encode("utf-16"), "line 1: not UTF-8"),
        (gzip.compress(b"a\n" + b"x" * 3 * MAX_LINE, mtime=0), "line 2: longer than the limit"),
    ],
    ids=["latin-1", "utf-16", "endless line"],
)
def test_what_is_not_text_is_refused_with_its_line(tmp_path, content, message):
    with opened(tmp_path, content) as text, pytest.raises(InputError, match=message):
        list(items(text))


def test_a_cut_archive_gives_its_whole_lines_and_then_an_error(tmp_path):
    whole = gzip.compress("".join(f"{number}\n" for number in range(50_000)).encode())
    found = []
    with (
        opened(tmp_path, whole[: len(whole) // 2]) as text,
        pytest.raises(InputError, match="cannot be read"),
    ):
        found.extend(item for _, item in items(text))
    assert len(found) > 10_000
    assert found == list(map(str, range(len(found))))


def test_a_pipe_is_handed_on_before_it_ends():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"), os.fdopen(writing, "wb", buffering=0) as pipe:
        pipe.write(b"first.example\n")
        with open_text(f"/dev/fd/{reading}") as text:
            assert next(items(text)) == (1, "first.example")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"), open_text(tmp_path / "absent"):
        pass
