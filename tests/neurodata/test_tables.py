import csv
import errno
import io
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.neurodata import InputError, read_events
from neurolingua.neurodata.io.files import atomic
from neurolingua.neurodata.io.tables import read_list, unquote, write_table

CLEAN = "onset,duration,text\n0.5,0.25,café\n1.25,0.1,naïve\n"
ROWS = [[0.5, 0.25, "café", "word"], [1.25, 0.1, "naïve", "word"]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "events.csv").write_bytes(text.encode(encoding))
        return read_events(tmp_path / "events.csv")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("1.25", "ONSET,duration,text\n1.25"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("onset,duration,text", '"Onset", DURATION ,Text'),
        "Words of story 1, version 2\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "text,onset,notes,duration\nnaïve,1.25,,0.1\ncafé,0.5,loud,0.25",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text).to_numpy().tolist() == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_byte_order_marks(read, encoding):
    assert read(CLEAN, encoding).to_numpy().tolist() == ROWS


def test_an_encoding_that_would_have_to_be_guessed_is_refused(read):
    with pytest.raises(InputError, match=r"events\.csv .*save it as UTF-8"):
        read(CLEAN, "cp1252")


def test_rows_without_onsets_are_dropped_and_counted(read):
    events = read("onset,duration,text\nnan,1,a\nn/a,1,b\n,1,c\n0.5,1,d\n")
    assert events["text"].tolist() == ["d"]
    assert "dropped 3 of 4 rows" in events.attrs["note"]


def test_words_that_look_like_gaps_are_kept(read):
    texts = ["null", "nan", "NA", "key #3", '"', " ", '"Well', 'then"']
    table = "onset\tduration\ttext\n" + "".join(f"{i}\t1\t{t}\n" for i, t in enumerate(texts))
    assert read(table)["text"].tolist() == texts


@given(
    texts=st.lists(st.text(st.characters(exclude_categories=["C"])), max_size=5).filter(any),
    separator=st.sampled_from(",;\t"),
)
def test_any_text_that_a_csv_writer_saves_comes_back(read, texts, separator):
    table = io.StringIO()
    rows = [["onset", "duration", "text"], *([i, 1, text] for i, text in enumerate(texts))]
    csv.writer(table, delimiter=separator).writerows(rows)
    expected = [unicodedata.normalize("NFC", text) for text in texts]
    assert read(table.getvalue())["text"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("onset,duration,text\n", "no rows"),
        ("start,duration,text\n1,1,a\n", "no column 'onset'; found 'start'"),
        ("onset,duration,text\n1,1,a\nsoon,1,b\n", "line 3: onset must be a number, got 'soon'"),
        ("onset,duration,text\n1,1,a,b\n", "line 2: 4 cells under 3 columns"),
        ("onset;duration;text\n1,500;1;a\n", "decimal comma or a thousands separator"),
        ("onset,duration,text\n1,-1,a\n", "must not be negative"),
        ("onset,duration,text,kind\n1,1,a,noun\n", "kind must be one of word, sentence, key"),
        ('onset,duration,text\n1,1,"a\n2,1,b\n', "quotation marks"),
        ("onset,duration,text,Text\n1,1,a,b\n", "two columns named 'text'"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(read, text, message):
    with pytest.raises(InputError, match=rf"events\.csv.*{message}"):
        read(text)


@given(st.text("'=+-@ \t\ra1,\"", min_size=1))
def test_written_text_is_never_a_formula_and_comes_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, pd.DataFrame({text: [text], "number": [-1.5]}))
    with path.open(newline="") as file:
        (name, _), (cell, number) = csv.reader(file)
    assert name == cell
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert (unquote(cell), number) == (text, "-1.5")


def test_a_full_disk_names_the_file_and_leaves_the_old_one(tmp_path):
    (path := tmp_path / "scores.csv").write_text("old")
    with pytest.raises(OSError, match=r"No space left.*scores\.csv"), atomic(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == "old"


def test_a_lists_header_is_no_entry_but_the_same_word_below_it_is(tmp_path):
    (path := tmp_path / "words.csv").write_text("word\ncat\nword\n")
    assert [*filter(None, read_list(path, "words?"))] == ["cat", "word"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'word,meaning\ncat,"small, furry"\nword,\n'),
        ("a.csv", "Word list;\nWord;Count\ncat;1\nword;2\n"),
        ("a.csv", "Details,Values\nword,count\ncat,1\nword,2\n"),
        ("a.csv", "cat\nword\n"),
        ("a.txt", "word\tcount\ncat\t1\nword\t2\n"),
    ],
)
def test_a_list_is_its_column_whatever_lies_around_it(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert [*filter(None, read_list(tmp_path / name, "words?"))] == ["cat", "word"]


def test_a_list_in_a_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.Series(["Read me"]).to_excel(book, sheet_name="Notes")
        pd.DataFrame({"Phones": ["K AE T"], "Words": ["cat"]}).to_excel(book)
    assert "".join(read_list(path, "words?", "phones")).strip() == "cat K AE T"
