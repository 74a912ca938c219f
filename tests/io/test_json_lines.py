import pytest

from tests.io.support import read_text, write
from treb.errors import TrebError

LINES = '{{"city": "Zürich", "n": 1}}\r\n{{"city": {}, "n": 2}}\r\n'


@pytest.mark.parametrize(
    ("encoding", "named"),
    [("cp1252", "cp1252"), ("utf-16", "utf-16"), ("utf-16", None), ("utf-16-be", None), ("utf-8-sig", None)],
)
def test_the_encoding_is_read_and_written_back(tmp_path, encoding, named):
    source = read_text(tmp_path, LINES.format("null").encode(encoding), "t.jsonl", encoding=named)
    assert source.table["city"].to_pylist() == ["Zürich", None]
    out = write(source, tmp_path / "out.jsonl", city="Zürich")
    assert out.read_bytes() == LINES.format('"Zürich"').encode(encoding)


def test_a_file_that_is_not_utf8_needs_its_encoding(tmp_path):
    with pytest.raises(TrebError, match=r"not utf-8 at byte 11\. Name its `encoding`"):
        read_text(tmp_path, LINES.format("null").encode("cp1252"), "t.jsonl")


def test_a_fill_that_the_encoding_lacks_is_named(tmp_path):
    source = read_text(tmp_path, LINES.format("null").encode("cp1252"), "t.jsonl", encoding="cp1252")
    with pytest.raises(TrebError, match="does not exist in the table's encoding"):
        write(source, tmp_path / "out.jsonl", city="Łódź")
