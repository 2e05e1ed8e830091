import gzip
import re

import pandas as pd
import pytest

from shared.errors import InputError
from shared.study.contract import Contract
from shared.tables.columns import categories, conform
from shared.tables.reader import read_table

CLEAN = "card,country,amount\n007,NA,1.5\n12,DE,2\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Contract(**settings))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,,\n", "\n  \n", ",,\n")),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        "Card payments\nMarch 2024\n\n" + CLEAN,
        "Card payments,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        ",card,country,amount\n0,007,NA,1.5\n1,12,DE,2\n",
        "card,country,amount\n007,NA,1.5,\n12,DE,2,\n",
        "card,country,amount,\n007,NA,1.5\n12,DE,2\n",
    ],
)
def test_layouts_give_the_same_cells(read, content):
    raw = read(content)
    assert raw.to_dict("list") == {"card": ["007", "12"], "country": ["NA", "DE"], "amount": ["1.5", "2"]}
    assert raw.attrs["source"] == "t.csv"


def test_decimal_commas_do_not_pass_for_the_delimiter(read):
    assert read("a;b\n1,5;2,5\n3,5;4,5\n")["b"].tolist() == ["2,5", "4,5"]


def test_gzip_and_named_encodings(read):
    assert len(read(gzip.compress(CLEAN.encode()), "t.csv.gz")) == 2
    for encoding in ("cp1252", "utf-16"):
        assert read("shop,n\nCafé,1\n".encode(encoding), encoding=encoding)["shop"][0] == "Café"


def test_parquet_keeps_long_identifiers_and_a_named_index(read):
    frame = pd.DataFrame({"card": pd.array([2**60 + 1, None])}, pd.Index(["a", "b"], name="key"))
    raw = read(frame.to_parquet(), "t.parquet")
    assert categories(raw, "card")[0] == str(2**60 + 1)
    assert raw["key"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("\n \n", "t.csv", "is empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,b", "t.csv", "no rows"),
        ("a,b,a\n1,2,3\n", "t.csv", "2 columns named 'a'"),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "t.csv", "line 4: the row has 2 cells"),
        ("a,b\n1,2,3\n4,5,6\n", "t.csv", "line 2: the row has 3 cells"),
        ("a,b\n1,2,3,4,5\n6,7,8,9,10\n", "t.csv", "line 2: the row has 5 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', "t.csv", "line 3: a quote is opened"),
        ("a,,c\n1,2,3\n", "t.csv", "column 2 has values but no name"),
        (b"a,b\nCaf\xe9,1\n", "t.csv", "--set encoding="),
        (b"a,b\n" + b"x,1\n" * 100_000 + b"\xe9,1\n", "t.csv", "--set encoding="),
        (b"a,b\n" + b"x,1\n" * 100_000 + b"\xe9\n", "t.csv", "--set encoding="),
        (",".join(f"c{n}" for n in range(2_001)) + "\n", "t.csv", "limit is 2,000"),
        (b"PAR1 and no more", "t.parquet", "cut off"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "cut off"),
        (b"PK\x03\x04", "t.xlsx", "no spreadsheet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
@pytest.mark.filterwarnings("error")
def test_broken_files_are_refused(read, content, name, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content, name)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "gone.csv", Contract())
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path, Contract())


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("note,n\na,1\nb,oops\n", 3),
        ("Title\n\nnote,n\na,1\n\n,\nb,oops\n", 7),
        ('note,n\n"two\nlines",1\nb,oops\n', 4),
    ],
)
def test_messages_cite_the_true_line_even_after_slicing(read, content, line):
    with pytest.raises(InputError, match=f"t.csv, column 'n', line {line}: 'oops'"):
        conform(read(content).iloc[1:], Contract(numeric="n"), need_label=False)
