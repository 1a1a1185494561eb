import math
import re
from contextlib import suppress
from itertools import islice, product

import numpy as np
import pytest
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from hypothesis import given
from hypothesis import strategies as st

from neurolingua.brain2text.data.alphabet import Alphabet
from neurolingua.brain2text.decoding import arpa
from neurolingua.brain2text.decoding.arpa import read_arpa, write_arpa
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.simulators.language import sentences

AB = Alphabet("ab")
TEXTS = ["".join(text) for n in range(6) for text in product("ab ", repeat=n)]

# Pruned: "a b |" lacks its suffix "b |", and "b a" has a back-off weight but no extension.
PRUNED = """\\data\\
ngram 1=7
ngram 2=8
ngram 3=3

\\1-grams:
-2.5\t<unk>\t0
0\t<s>\t-0.3
-1.1\t</s>\t0
-0.6\tb\t-0.2
-0.7\t|\t-0.15
-0.5\ta\t0.05
-1.9\t7\t-0.1

\\2-grams:
-0.2\t<s> a\t-0.4
-0.45\tb a\t-0.35
-0.3\ta b\t-0.25
-0.8\ta </s>
-1.3\ta 7\t-0.1
-0.4\t| a\t0
-0.5\t| b\t0
-0.9\t<s> b\t0

\\3-grams:
-0.1\t<s> a b
-0.15\ta b |
-0.9\ta 7 b

\\end\\
"""


def kenlm_scores(path, alphabet, texts):
    model = KenLM(str(path), Dictionary([*alphabet.letters, "|"]))
    scores = []
    for text in texts:
        state, total = model.start(False), 0.0
        for character in text:
            state, score = model.score(state, alphabet.characters.index(character))
            total += score
        scores.append((total + model.finish(state)[1]) * math.log(10))
    return scores


@pytest.fixture
def save(tmp_path):
    def save(text):
        (path := tmp_path / "model.arpa").write_bytes(text.encode(errors="surrogateescape"))
        return path

    return save


@pytest.mark.parametrize("order", [1, 2, 6])
def test_kenlm_scores_our_export_as_we_do(tmp_path, order):
    alphabet, path = Alphabet(), tmp_path / "model.arpa"
    corpus = [alphabet.normalise(s) for s in islice(sentences(np.random.default_rng(0)), 150)]
    ngram, texts = NGram.train(corpus[:100], alphabet, order), [*corpus, "", "qzx jjq"]
    write_arpa(ngram, path)
    np.testing.assert_allclose(ngram.score(texts), kenlm_scores(path, alphabet, texts), rtol=1e-5)


@given(st.sampled_from(["ab", "a|", "ñ&_", "語\\#"]), st.integers(1, 10), st.data())
def test_a_round_trip_keeps_the_model(tmp_path, letters, order, data):
    alphabet = Alphabet(letters)
    corpus = [letters, *data.draw(st.lists(st.text(alphabet.characters, max_size=12)))]
    ngram = NGram.train(corpus, alphabet, order)
    write_arpa(ngram, tmp_path / "model.arpa")
    restored = read_arpa(tmp_path / "model.arpa", alphabet)
    others = np.arange(len(ngram.nodes)) != ngram.begin  # its probability is never used
    for name, array in restored.to_arrays().items():
        np.testing.assert_allclose(array[others], ngram.nodes[name][others], rtol=1e-6)


def test_a_pruned_model_scores_as_in_kenlm_before_and_after_export(save):
    alphabet, texts = Alphabet("abc"), [*TEXTS, "c", "acb", "ab cc a"]  # c is unknown
    path = save(PRUNED)
    ngram, expected = read_arpa(path, alphabet), kenlm_scores(path, alphabet, texts)
    np.testing.assert_allclose(ngram.score(texts), expected, rtol=1e-5)
    write_arpa(ngram, path)
    np.testing.assert_allclose(kenlm_scores(path, alphabet, texts), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        *({r"\|": space} for space in ("&", "_", "<space>")),
        {r"\ba\b": "A", r"\bb\b": "B"},
        {r"(?<=\s)7": "A"},  # beside a, it is another character
        {r"\|": "&", r"(?<=\s)7": "|"},  # the rarer one is no space
        {r"(?<=\s)7": "\N{IDEOGRAPHIC SPACE}"},
        {r"\t": "  ", r"\n": "\r\n", r"^": "# made by hand\n\n"},
        {r"-2\.5": "-inf"},
    ],
)
def test_other_spellings_give_the_same_model(save, changes):
    expected, text = read_arpa(save(PRUNED), AB).score(TEXTS), PRUNED
    for pattern, new in changes.items():
        text, n_changes = re.subn(pattern, new, text)
        assert n_changes
    np.testing.assert_array_equal(read_arpa(save(text), AB).score(TEXTS), expected)


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        (r"(?s).*", "", "line 1: expected .*data.*the file's end"),
        (r"^", "mmap lm \udcff\0", "line 1: .*uncompressed ARPA text"),
        (r"ngram 1", "ngram 4", "line 2: expected 'ngram 1=COUNT'"),
        (r"3=3", "3=3" + "".join(f"\nngram {n}=0" for n in range(4, 22)), "line 22: the order"),
        (r"2=8", "2=9", "line 25: expected 2-gram 9 of 9"),
        (r"2=8", "2=7", "line 23: .*counts in the header"),
        (r"(?s)-0\.9\ta 7.*", "", "3-gram 3 of 3.*the file's end"),
        (r"\\end\\", "", "expected .*end"),
        (r"-0\.45", "-0,45", "line 17: expected 2-gram"),
        (r"-0\.45", "0.45", "line 17: expected 2-gram"),
        (r"-0\.35", "nan", "line 17: expected 2-gram"),
        (r"a </s>", "a", "line 19: expected 2-gram"),
        (r"\tb a", "\tb a a", "line 17: expected 2-gram"),
        (r"\tb a", "\tb z", "line 17: a token is not among"),
        (r"\tb a", "\ta b", "line 18: this n-gram is listed twice"),
        (r"\t7", "\ta", "line 13: this 1-gram is listed twice"),
        (r"\t7", "\t\udcf1", "line 13: .*UTF-8"),
        (r"a b \|", "b b |", "line 27: this n-gram's context"),
        (r"\|", "-", "lack a space"),
        (r"</s>", "<eos>", "lack </s>"),
        (r"<unk>|\bb\b", lambda m: {"b": "c"}.get(m[0], "d"), "lack b"),
        (r"\b[ab]\b", lambda m: {"a": "x", "b": "y"}[m[0]], "lack a, b"),
    ],
)
def test_wrong_files_are_refused_by_line_and_cause(save, pattern, new, message):
    with pytest.raises(InputError, match=rf"model\.arpa, .*{message}"):
        read_arpa(save(re.sub(pattern, new, PRUNED)), AB)


def test_missing_and_huge_files_are_refused(save, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        read_arpa(tmp_path / "absent.arpa", AB)
    monkeypatch.setattr(arpa, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        read_arpa(save(PRUNED), AB)


@given(st.data())
def test_a_damaged_file_is_refused_or_gives_finite_scores(save, data):
    fields = re.split(r"(\s)", PRUNED)
    junk = st.sampled_from([*sorted({*fields}), "nan", "inf", "-1e999", "9" * 30, "\0", "\udcff"])
    for _ in range(data.draw(st.integers(1, 3))):
        fields[data.draw(st.integers(0, len(fields) - 1))] = data.draw(junk)
    with suppress(InputError):
        assert np.isfinite(read_arpa(save("".join(fields)), AB).score(TEXTS)).all()
