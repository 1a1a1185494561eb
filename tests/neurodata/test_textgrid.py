import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid as praatio

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.textgrid import read_textgrid

FORMS = ["long", "short", "chronological"]
WORDS = [(0.5, 1, "one"), (1, 2, "two")]


def quote(text):
    return '"' + text.replace('"', '""') + '"'


def render(tiers, form):
    """Write tiers of (start, stop, label) or of (time, label) as Praat does."""
    classes = ["TextTier" if len(rows[0]) == 2 else "IntervalTier" for rows in tiers.values()]
    if form == "chronological":
        lines = ['"Praat chronological TextGrid text file"', "0 9   ! Time domain."]
        lines.append(f"{len(tiers)}   ! Number of tiers.")
        lines += [f'"{kind}" {quote(name)} 0 9' for kind, name in zip(classes, tiers, strict=True)]
        entries = [(row, n, name) for n, name in enumerate(tiers, 1) for row in tiers[name]]
        for (*times, label), number, name in sorted(entries, key=lambda entry: entry[0][0]):
            lines += ["", f"! {name}:", " ".join(map(str, [number, *times])), f"  {quote(label)}"]
        return "\n".join(lines)
    lines = [("xmin = ", 0), ("xmax = ", 9), ("tiers? ", "<exists>"), ("size = ", len(tiers))]
    for number, (kind, name) in enumerate(zip(classes, tiers, strict=True), 1):
        lines += [(f"item [{number}]:\n class = ", quote(kind)), ("name = ", quote(name))]
        lines += [("xmin = ", 0), ("xmax = ", 9), ("intervals: size = ", len(tiers[name]))]
        for index, (*times, label) in enumerate(tiers[name], 1):
            lines += zip([f"intervals [{index}]:\n xmin = ", "xmax = "], times, strict=False)
            lines.append(("text = ", quote(label)))
    body = "".join(f"{key if form == 'long' else ''}{value}\n" for key, value in lines)
    return f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{body}'


@pytest.fixture
def read(tmp_path):
    def read(tiers, form="long", tier=None, encoding="utf-8", newline="\n", edit=str):
        path = tmp_path / "story.TextGrid"
        path.write_text(edit(render(tiers, form)), encoding=encoding, newline=newline)
        return list(read_textgrid(path, tier).itertuples(index=False, name=None))

    return read


@pytest.mark.parametrize(
    ("name", "tier", "expected"),
    [
        ("DownTheRabbitHoleFinal_exp120_pad_1", None, {"word": "word"}),
        ("bobby_words_with_newlines_longfile", None, {"word": '"word"', "sentence": "phrase"}),
        ("mary", None, {"word": "word"}),
        ("michaelandsickmichael", "michael", {"sentence": "michael"}),
        ("michaelandsickmichael_short_tg", "sickmichael", {"sentence": "sickmichael"}),
        ("vietnamese", None, {"sentence": "talker"}),
    ],
)
def test_real_files_equal_praatio(real_data, name, tier, expected):
    path = real_data / "formats/textgrid" / f"{name}.TextGrid"
    events, grid = read_textgrid(path, tier), praatio.openTextgrid(str(path), False)
    assert set(events["kind"]) == set(expected)
    for kind, tier_name in expected.items():
        entries = grid.getTier(tier_name).entries
        rows = [[start, stop - start, text, kind] for start, stop, text in entries if text != "sp"]
        assert events[events["kind"] == kind].to_numpy().tolist() == rows


def test_two_speakers_need_a_choice(real_data):
    with pytest.raises(InputError, match="tiers are: 'michael', 'sickmichael'"):
        read_textgrid(real_data / "formats/textgrid/michaelandsickmichael.TextGrid")


@pytest.mark.parametrize("form", FORMS)
@given(
    labels=st.lists(st.text('aé语"! =\n1<', max_size=8).map("w{}w".format), min_size=1, max_size=4),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_forms_and_encodings_give_the_same_events(read, form, labels, encoding, newline):
    words = [(n, n + 1.25, label) for n, label in enumerate(labels)]  # each overlaps the next
    tiers = {"phone": [(1e-05, 1, "w")], 'tone "2"': [(0.5, "H")], "word": words}
    events = read(tiers, form, encoding=encoding, newline=newline)
    assert events == [(n, 1.25, label, "word") for n, label in enumerate(labels)]


def test_phones_are_those_of_the_same_speaker(tmp_path):
    tiers = {"anna - words": WORDS[:1], "bo - phones": [(0, 1, "B")]}
    tiers["anna - phones"] = [(0, 0.5, "W"), (0.5, 1, "sil")]
    (path := tmp_path / "story.TextGrid").write_text(render(tiers, "long"))
    phones = read_textgrid(path, phones=True).query("kind == 'phone'")
    assert phones.to_numpy().tolist() == [[0, 0.5, "W", "phone"]]


def test_pauses_and_noises_are_not_words(read):
    marks = ["", " ", "sp", "SIL", "{BR}", "{LG}", "sentence_start", "<eps>", "<p:>", "[noise]"]
    words = ["null", "nan", '"', "spa", "<unk>", "3"]
    events = read({"words": [(n, n + 1, f"{label} ") for n, label in enumerate(marks + words)]})
    assert [text for _, _, text, _ in events] == words


@pytest.mark.parametrize("name", ["Words", "anna - words", "word_tier", "ORT-MAU"])
def test_the_word_tier_is_found_and_brings_its_sentences(read, name):
    tiers = {"keywords": [(0, 1, "x")], name: WORDS, "utterances": [(0.5, 2, "one two")]}
    assert read(tiers) == [
        (0.5, 1.5, "one two", "sentence"),
        (0.5, 0.5, "one", "word"),
        (1, 1, "two", "word"),
    ]


def test_other_tiers(read):
    assert read({"phones": WORDS[:1], "anna": WORDS[1:]}) == [(1, 1, "two", "word")]
    assert read({"notes": WORDS[:1], "sentence": WORDS[1:]}) == [(1, 1, "two", "sentence")]
    assert read({"words": WORDS[:1], "fixed": WORDS[1:]}, tier="fixed") == [(1, 1, "two", "word")]


@pytest.mark.parametrize(
    ("tiers", "options", "message"),
    [
        ({"a - words": WORDS, "b - words": WORDS}, {}, "'a - words', 'b - words'"),
        ({"phones": WORDS}, {}, "no single tier of words"),
        ({"words": [(1, "point")]}, {}, "interval tiers are: none"),
        ({"words": WORDS}, {"tier": "word"}, "named 'word'.*'words'"),
        ({"words": [(0, 1, "sp")]}, {}, "no words in its tier"),
        ({"words": [(2, 1, "a")]}, {}, "at 2 s ends before"),
        ({"words": WORDS}, {"edit": lambda text: text.replace("= 2\ni", "= 1\ni")}, "more entries"),
        ({"words": WORDS}, {"edit": lambda text: text.replace("0.5", "0,5")}, "by line 17"),
        ({"words": WORDS}, {"edit": lambda text: text.replace("TextGrid", "Pitch")}, "header"),
        ({"words": [(0, 1, "é")]}, {"encoding": "latin-1"}, "UTF-8"),
    ],
)
def test_refusals(read, tiers, options, message):
    with pytest.raises(InputError, match=f"story.TextGrid.*{message}"):
        read(tiers, **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_cut", [3, 7])
def test_a_truncated_file_is_refused(read, form, n_cut):
    with pytest.raises(InputError, match="ends early"):
        read({"words": WORDS}, form, edit=lambda text: text[:-n_cut])
