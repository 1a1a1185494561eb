import pandas as pd
import pytest

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.formats.events import read_events, split_bad_spans


@pytest.mark.parametrize(
    ("columns", "rows", "texts", "spans"),
    [
        ("text,kind", ["1,1,so,word", "2,1,BAD,word"], ["so", "BAD"], []),
        ("text", ["1,0.2,SO", "2,0.4,BAD", "3,1,BAD_blink"], ["SO", "BAD"], [(3, 4)]),
        ("text", ["1,2,Bad luck", "4,2,BAD LUCK"], ["Bad luck", "BAD LUCK"], []),
        ("text", ["1,0.2,so", "2,3,bad", "6,1,BAD"], ["so", "bad"], [(6, 7)]),
        ("trial_type,word", ["1,1,word,BAD", "2,1,BAD_blink,n/a"], ["BAD"], [(2, 3)]),
        ("trial_type,word", ["1,1,bad,war", "2,1,bad,n/a", "4,1,cue,n/a"], ["war", ""], [(2, 3)]),
        ("trial_type", ["0,2,good", "3,2,bad", "6,5,bad"], ["good", "bad"], [(6, 11)]),
        ("trial_type", ["0,3,pre", "3,0.5,bad", "4,1,BADGE"], ["pre", "BADGE"], [(3, 3.5)]),
        ("text,kind", ["0,1,a,word", "3,1,,bad"], ["a"], [(3, 4)]),
    ],
)
def test_bad_is_a_word_or_a_span(tmp_path, columns, rows, texts, spans):
    (path := tmp_path / "events.csv").write_text("\n".join([f"onset,duration,{columns}", *rows]))
    events, found = split_bad_spans(read_events(path))
    assert (list(events["text"]), list(found)) == (texts, spans)


def test_a_near_miss_of_the_text_column_is_refused_and_others_are_listed():
    table = pd.DataFrame({"onset": [1], "duration": 0, "words": "cat", "trial_type": "noun"})
    with pytest.raises(InputError, match="has a column 'words'"):
        read_events(table)
    events = read_events(table.rename(columns={"words": "word"}))
    assert (list(events["text"]), events.attrs["ignored_columns"]) == (["cat"], ("trial_type",))
