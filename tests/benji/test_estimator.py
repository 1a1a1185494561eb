import pickle
import subprocess
import sys

import numpy as np
import pytest
from mne.decoding import GeneralizingEstimator, SlidingEstimator, cross_val_multiscore
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from neurolingua.benji import WordDecoder
from neurolingua.benji.data.lexicon import open_lexicon
from neurolingua.neurodata import InputError

WORDS = np.array([f"word{n}" for n in range(90)])
MATRIX = np.random.default_rng(0).normal(size=(len(WORDS), 6))
VECTORS = dict(zip(WORDS.tolist(), MATRIX, strict=True))


def responses(noise=1.0, seed=1):
    rng = np.random.default_rng(seed)
    return MATRIX @ rng.normal(size=(6, 40)) + noise * rng.normal(size=(len(WORDS), 40))


def test_it_passes_the_checks_of_scikit_learn():
    labels = [*range(-5, 10), *map(str, np.arange(-5.0, 10))]  # the checks' targets are numbers
    check_estimator(WordDecoder(dict(zip(labels, MATRIX, strict=False)), [0, 1, 2]), on_skip=None)


def test_words_that_occur_once_are_decoded_in_any_folds_and_shuffled_ones_are_not():
    decoder, trials = WordDecoder(VECTORS), responses()
    assert cross_val_score(decoder, trials, WORDS).min() > 0.95
    pipeline = make_pipeline(PCA(20), decoder)
    assert cross_val_score(pipeline, trials, WORDS, groups=WORDS, cv=GroupKFold(3)).min() > 0.95
    rng = np.random.default_rng(0)
    nulls = [cross_val_score(decoder, trials, rng.permutation(WORDS), cv=3) for _ in range(6)]
    assert np.mean(nulls) == pytest.approx(0.5, abs=0.04)


def test_the_score_ranks_the_scored_words_and_any_named_candidates():
    trials = responses(noise=6)
    decoder = WordDecoder(VECTORS).fit(trials[20:], WORDS[20:])
    cosines = decoder.decision_function(trials[:20])
    is_beaten = cosines < cosines.diagonal()[:, None]
    assert decoder.score(trials[:20], WORDS[:20]) == pytest.approx(is_beaten[:, :20].sum() / 380)
    assert decoder.score(trials[:1], WORDS[:1]) == pytest.approx(is_beaten[0, 20:].mean())
    assert decoder.predict(trials[:20]).tolist() == WORDS[cosines.argmax(axis=1)].tolist()
    decoder.set_params(candidates=WORDS[:50])
    assert decoder.score(trials[:20], WORDS[:20]) == pytest.approx(is_beaten[:, :50].sum() / 980)
    assert decoder.predict(trials[:20]).tolist() == WORDS[cosines[:, :50].argmax(axis=1)].tolist()


def test_units_shapes_and_flat_features_change_nothing():
    def cosines(trials):
        return WordDecoder(VECTORS).fit(trials[20:], WORDS[20:]).decision_function(trials[:20])

    trials = responses()
    assert np.allclose(cosines(1e-13 * (trials + 9).reshape(-1, 8, 5)), cosines(trials), atol=1e-3)
    assert np.allclose(cosines(np.c_[trials, np.ones(90)]), cosines(trials), atol=0.05)
    assert cross_val_score(WordDecoder(VECTORS), 0 * trials, WORDS, cv=2).tolist() == [0.5, 0.5]


def test_the_estimators_of_mne_find_when_a_response_occurs_and_recurs():
    noise = np.random.default_rng(5).normal(size=(90, 40))
    epochs = np.dstack([noise, responses(), responses() + noise, responses(seed=2)])
    sliding = SlidingEstimator(WordDecoder(VECTORS), verbose=False)
    course = cross_val_multiscore(sliding, epochs, WORDS, cv=2).mean(axis=0)
    assert course[0] < 0.6 < 0.9 < course[1:].min()
    assert np.mean(sliding.fit(epochs, WORDS).predict(epochs)[:, 1] == WORDS) > 0.8
    generalizing = GeneralizingEstimator(WordDecoder(VECTORS), verbose=False)
    matrix = cross_val_multiscore(generalizing, epochs, WORDS, cv=2).mean(axis=0)
    assert np.allclose(matrix.diagonal(), course)
    assert matrix[1, 3] < 0.7 < 0.9 < matrix[1, 2]


def test_clones_and_pickles_do_not_read_the_file_again(tmp_path):
    file, trials = tmp_path / "vectors.txt", responses(noise=0.1)
    file.write_text("\n".join(" ".join(map(str, [w, *v])) for w, v in VECTORS.items()))
    decoder = WordDecoder(file)
    first = clone(decoder).fit(trials[3:], WORDS[3:])
    file.unlink()
    for other in (clone(decoder).fit(trials[3:], WORDS[3:]), pickle.loads(pickle.dumps(first))):
        assert other.predict(trials[:3]).tolist() == WORDS[:3].tolist()
    with pytest.raises(InputError, match=r"absent\.txt does not exist"):
        decoder.set_params(vectors="absent.txt").fit(trials, WORDS)


def test_a_model_encodes_trained_words_and_new_candidates(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = [f"w{letter}" for letter in "abcdefghijkl"]
    tokens = {token: n for n, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words])}
    transformers.BertTokenizer(tokens).save_pretrained(tmp_path)
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(vocab_size=20, **sizes)).save_pretrained(
        tmp_path
    )
    trials = np.tile(open_lexicon([tmp_path], words).vectors.matrix, 5)
    decoder = WordDecoder(tmp_path).fit(trials[2:], words[2:])
    assert decoder.classes_.tolist() == words[2:]
    assert decoder.set_params(candidates=words[:2]).predict(trials[:2]).tolist() == words[:2]


def test_mistakes_are_named():
    decoder, trials = WordDecoder(VECTORS), responses()
    with pytest.raises(NotFittedError):
        decoder.predict(trials)
    with pytest.raises(InputError, match="no word vector for 'eel'"):
        decoder.fit(trials, ["eel", *WORDS[1:]])
    with pytest.raises(InputError, match="at least two words"):
        decoder.fit(trials, ["word0"] * 90)
    with pytest.raises(InputError, match="no word vector for 'eel'"):
        decoder.fit(trials, WORDS).set_params(candidates=["word0", "eel"]).predict(trials)
    for candidates in ([], "word0"):
        with pytest.raises(InputError, match="candidates must be a list of words"):
            decoder.set_params(candidates=candidates).predict(trials)


def test_codes_are_not_taken_for_numerals():
    vectors = dict(zip(map(str, range(20)), np.eye(20), strict=True))
    with pytest.raises(InputError, match="not codes"):
        WordDecoder(vectors).fit(np.eye(20), np.arange(20))


def test_it_is_imported_without_torch_and_the_commands_without_scikit_learn():
    code = (
        "import sys, neurolingua.benji.cli; assert 'sklearn' not in sys.modules\n"
        "from neurolingua.benji import WordDecoder\n"
        "assert not {'lightning', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
