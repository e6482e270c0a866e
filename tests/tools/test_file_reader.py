import os

import pytest
from langchain_core.tools import ToolException

from glassloop.base.errors import UsageError
from glassloop.tools import file_reader
from glassloop.tools.reader import PAGE_SIZE


@pytest.fixture
def root(tmp_path):
    (tmp_path / "shop" / "orders").mkdir(parents=True)
    (tmp_path / "shop" / "notes.txt").write_text("Open at nine.")
    (tmp_path / "shop" / "orders" / "may.txt").write_bytes("Café crème, €3\r\n".encode("utf-16"))
    (tmp_path / "shop-private").mkdir()
    (tmp_path / "shop-private" / "pay.txt").write_text("private")
    return tmp_path / "shop"


@pytest.fixture
def read(root):
    tool = file_reader(root)
    return lambda path, **more: tool.invoke({"path": str(path), **more})


def test_it_reads_a_file_however_the_path_is_written(read, root):
    for path in ["orders/may.txt", "./orders/may.txt", "orders\\may.txt", root / "orders/may.txt"]:
        assert read(path) == "Café crème, €3\n"


def test_a_folder_is_listed_as_paths_that_can_be_read(read):
    assert read(".") == read("") == "notes.txt\norders/"
    assert read("orders") == "orders/may.txt"


def test_emptiness_is_said_in_words(read, root):
    (root / "nothing").mkdir()
    (root / "blank.txt").touch()
    assert read("nothing") == "(The folder is empty.)"
    assert read("blank.txt") == "(The file is empty.)"


@pytest.mark.parametrize(
    "text", ["".join(f"line {n}\n" for n in range(1500)), "书" * 15_000], ids=["lines", "one line"]
)
def test_the_pages_add_up_to_the_file(read, root, text):
    (root / "long.txt").write_text(text, encoding="utf-8")
    pages = [read("long.txt", page=n).rpartition("\n") for n in (1, 2, 3)]
    assert "".join(body for body, _, _ in pages) == text
    assert all(len(body) <= PAGE_SIZE for body, _, _ in pages)
    assert pages[0][2] == "[Page 1 of 3. For more, call again with page=2.]"
    assert pages[2][2] == "[Page 3 of 3.]"
    for page in (0, 4):
        with pytest.raises(ToolException, match="from 1 to 3"):
            read("long.txt", page=page)


def test_no_path_or_link_leads_out(read, root):
    private = root.parent / "shop-private"
    (root / "file-link").symlink_to(private / "pay.txt")
    (root / "folder-link").symlink_to(private)
    (root / "loop").symlink_to("loop")
    for path in [
        "..",
        "../shop-private/pay.txt",
        "../shop-private/missing.txt",
        "..\\shop-private\\pay.txt",
        private / "pay.txt",
        "file-link",
        "folder-link/pay.txt",
        "loop/../file-link",
    ]:
        with pytest.raises(ToolException, match="outside the folder"):
            read(path)
    assert read(".") == "notes.txt\norders/"


@pytest.mark.parametrize(
    ("path", "swapped", "link"),
    [
        ("notes.txt", "notes.txt", "../shop-private/pay.txt"),
        ("orders/pay.txt", "orders", "../shop-private"),
        ("orders", "orders", "../shop-private"),
    ],
)
def test_a_link_that_appears_after_the_check_is_not_followed(
    read, root, monkeypatch, path, swapped, link
):
    (root / "orders" / "pay.txt").touch()

    def is_dir_and_then_swap(target):
        monkeypatch.undo()
        (root / swapped).rename(root / "old")
        (root / swapped).symlink_to(link)
        return os.path.isdir(target)

    monkeypatch.setattr(type(root), "is_dir", is_dir_and_then_swap)
    with pytest.raises(ToolException, match="cannot be read"):
        read(path)


def test_a_pipe_is_refused_rather_than_waited_on(read, root):
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolException, match="is a pipe"):
        read("pipe")


def test_hidden_files_are_neither_read_nor_listed_unless_asked_for(read, root):
    (root / ".git").mkdir()
    for name in (".env", ".git/config", "orders/.key"):
        (root / name).write_text("private")
    (root / "settings").symlink_to(".env")
    (root / "history").symlink_to(".git")
    (root / ".alias").symlink_to("notes.txt")
    paths = [".env", ".git/config", "orders/.key", "orders/../.env", "settings", "history/config"]
    for path in [*paths, root / ".env", ".git", ".alias", ".missing"]:
        with pytest.raises(ToolException, match="is hidden"):
            read(path)
    assert (read("."), read("orders")) == ("notes.txt\norders/", "orders/may.txt")
    with pytest.raises(ToolException, match=r"does not exist\. Read \. to"):
        read("env")

    read_all = file_reader(root, hidden=True)
    assert {read_all.invoke(path) for path in paths} == {"private"}
    assert ".env" in read_all.invoke(".").splitlines()
    assert file_reader(root / ".git").invoke("config") == "private"


def test_links_that_stay_inside_work(read, root):
    (root / "latest").symlink_to("notes.txt")
    (root.parent / "alias").symlink_to(root)
    assert read("latest") == "Open at nine."
    assert file_reader(root.parent / "alias").invoke({"path": "notes.txt"}) == "Open at nine."


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("note.txt", "Did you mean notes.txt"),
        ("no/such/file", "does not exist"),
        ("notes.txt/more", "does not exist"),
        ("cover.png", "^cover.png is a binary file"),
        ("a\0b", "not a path"),
        ("x" * 300, "cannot be read|does not exist"),
    ],
    ids=range(6),
)
def test_a_failure_says_why_without_giving_away_the_root(read, root, path, reason):
    (root / "cover.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    with pytest.raises(ToolException, match=reason) as caught:
        read(path)
    assert str(root) not in str(caught.value)


def test_the_root_must_be_a_folder(root):
    with pytest.raises(UsageError, match="needs an existing folder"):
        file_reader(root / "notes.txt")
