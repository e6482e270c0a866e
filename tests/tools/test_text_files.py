import gzip
import os
import random

import pytest

from glassloop.base.errors import UsageError
from glassloop.base.text_files import MAX_BYTES, read_text

MIXED = "Café, 三体 and Война\nsecond line\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        path = tmp_path / "file.txt"
        path.write_bytes(data)
        return path

    return save


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((MIXED, name) for name in ["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
        ("Do you have Dune?\n", "utf-16-le"),
        ("Do you have Dune?\n", "utf-16-be"),
        ("你们有《三体》这本书吗？", "gb18030"),
        ("name,city\n张三,北京\n", "gb18030"),
        ("Do you have 三体?", "gb18030"),
        ("這本書多少錢？我想買兩本。", "big5"),
        ("この本はいくらですか。明日までに二冊ほしいです。\n", "shift_jis"),
        ("이 책은 얼마입니까?", "euc_kr"),
        ("Сколько стоит эта книга?", "cp1251"),
        ("Сколько стоит эта книга?", "koi8_r"),
        ("Ile kosztuje ta książka?", "cp1250"),
        ("Ile kosztuje ta książka? Proszę o dwie, są świetne.", "iso8859_2"),
        ("Café crème costs €3.", "cp1252"),
        ("What’s the price of “Dune”?", "cp1252"),
        ("The price of the book is £5, or £12 for all three.", "cp1252"),
        ("Πόσο κοστίζει το Dune;", "cp1253"),
        ("Haben Sie Bücher über die Größe der Wüste?", "cp1252"),
        ("Søren bor på Ærø, hvor han læser mange bøger.", "cp1252"),
        ("\x1b[31mred\x1b[0m and a stray \x01", "utf-8"),
        ("a log line that was written just before the power failed\0\n", "utf-8"),
        ("BMW,price\n", "utf-8"),
        ("a real \ufffd", "utf-8"),
        ("", "utf-8"),
    ],
)
def test_encodings_read_right(saved, text, encoding):
    assert read_text(saved(text.encode(encoding))) == text


def test_a_big_endian_mark_is_honoured(saved):
    assert read_text(saved(("\ufeff" + MIXED).encode("utf-16-be"))) == MIXED


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(saved, encoding):
    text = "plain line\n" * 50_000 + "Café crème, €3"
    assert read_text(saved(text.encode(encoding))).endswith("line\nCafé crème, €3")


def test_utf8_with_a_cut_off_character_stays_utf8(saved):
    assert read_text(saved("你们有三体这本书".encode()[:-1])) == "你们有三体这本\ufffd"


def test_line_endings_become_line_feeds(saved):
    assert read_text(saved(b"a\r\nb\rc\n")) == "a\nb\nc\n"


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n1 0 obj\n",
        gzip.compress(b"hello", mtime=0),
        bytes(100),
        b"\x00\x01\x02\x03\x04" * 5000,
        random.Random(0).randbytes(20_000),
    ],
    ids=["png", "pdf", "gzip", "zeros", "controls", "noise"],
)
def test_a_binary_file_is_named_as_such(saved, data):
    with pytest.raises(UsageError, match=r"file\.txt is a binary file"):
        read_text(saved(data))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UsageError, match=r"gone\.txt does not exist"):
        read_text(tmp_path / "gone.txt")
    with pytest.raises(UsageError, match="is a folder"):
        read_text(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="is a pipe"):
        read_text(tmp_path / "pipe")


def test_an_oversized_file_is_refused(saved):
    path = saved(b"")
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(UsageError, match="limit of 20 MB"):
        read_text(path)
