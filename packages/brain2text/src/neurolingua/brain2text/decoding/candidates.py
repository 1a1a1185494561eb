"""Collecting a sentence's candidate texts from each search and any LLM, and scoring them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special

from neurolingua.brain2text.data.alphabet import BLANK, Alphabet
from neurolingua.brain2text.decoding.arpa import read_arpa
from neurolingua.brain2text.decoding.language_model import (
    LanguageModel,
    Scorer,
    english_words,
    load_language_model,
)
from neurolingua.brain2text.decoding.lexicon import Lexicon, Vocabulary
from neurolingua.brain2text.decoding.ngram import NGram
from neurolingua.brain2text.decoding.ranking import Candidates, ctc_scores
from neurolingua.brain2text.decoding.search import BeamSearch, Hypothesis, Weights
from neurolingua.brain2text.network.encoder import Encoded
from neurolingua.brain2text.network.llm.decoder import LlmDecoder
from neurolingua.brain2text.settings import Search
from neurolingua.common.statistics import Doubles
from neurolingua.common.storage.checkpoints import Checkpoint
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.recordings.signals import Floats
from neurolingua.neurodata.recordings.windows import evenly_spaced

Spelt = dict[str, list[int]]  # texts, with their labels

# Candidates of the last search, which are fewer where a neural model must score them.
_N_BEST, _N_BEST_GUIDED, _N_BEST_FOR_LLM = 32, 16, 8
_WORD_ORDER = 3
_IF_MOVED = "The run needs it. If it has moved, decode takes --language-model FOLDER."
_ENGLISH_SHARE = 0.8  # of a text's words that CMUdict must have, for all of its words to be listed

_LEAST_SHARE = 0.2  # that an ARPA file must have, which one of phones or pieces of words does not


@dataclass(frozen=True)
class CandidateSearch:
    """The decoders that propose texts.

    Attributes
    ----------
    search : BeamSearch
        The best search that runs no neural model.
    plain : Weights or None
        The weights of the search without the lexicon, if that is open.
    language_model : LanguageModel or None
        The pretrained model, with which the search runs under the weights ``guided``.
    llm_decoder : LlmDecoder or None
        The trained LLM.
    """

    search: BeamSearch
    plain: Weights | None = None
    language_model: LanguageModel | None = None
    guided: Weights | None = None
    llm_decoder: LlmDecoder | None = None

    @classmethod
    def train(
        cls,
        sentences: Sequence[str],
        alphabet: Alphabet,
        settings: Search,
        allowed: Collection[str] | None = None,
    ) -> Self:
        """Learn the n-grams and the lexicon from normalised sentences. No weight is tuned yet."""
        given = read_arpa(Path(settings.arpa).expanduser(), alphabet) if settings.arpa else None
        words = given if given and isinstance(given.alphabet, Vocabulary) else None
        if alphabet.words:
            sentences = [s for s in sentences if all(map(alphabet.spellings, s.split()))]
        ngram = given if given and not words else NGram.train(sentences, alphabet, settings.order)
        if words and (missing := {*(allowed or ())} - words.alphabet.tokens.keys()):
            raise InputError(
                f"{settings.arpa} lacks the vocabulary's {name_some(sorted(missing))}. "
                "Remove them from it, or give another model."
            )
        if words and not allowed and _share_known(sentences, words.alphabet.tokens) < _LEAST_SHARE:
            raise InputError(
                f"{settings.arpa} lacks most words of the text. Give a model of whole words or of "
                "characters, in the text's language."
            )
        model = load_language_model(settings.language_model) if settings.language_model else None
        lexicon = None
        if settings.lexicon or model or words or allowed or alphabet.words:
            words = words or _train_words(sentences, alphabet, allowed, model)
            lexicon = Lexicon(words, alphabet, allowed)
        return cls(BeamSearch(ngram, settings, Weights(), lexicon), language_model=model)

    def __call__(self, encoded: Encoded, scorer: Scorer | None = None) -> list[Candidates]:
        """Return the candidates for each sentence of a batch.

        A ``scorer`` is shared by the sentences. Without it each is searched alone, which is slower
        but keeps a sentence's result free of the rounding errors that depend on its batch.
        """
        log_probs, alphabet, lexicon = encoded.log_probs(), self.alphabet, self.search.lexicon
        scorers = [scorer or self.new_scorer() for _ in log_probs]
        found = self._search(log_probs, scorers)
        proposals = [{name: next(iter(best)) for name, best in each.items()} for each in found]
        pools = [{t: h.labels for best in each.values() for t, h in best.items()} for each in found]
        for rows, own in zip(log_probs, proposals, strict=True):
            own |= {"greedy": alphabet.collapse(rows.argmax(axis=1))}
            own.pop("guided", None)
        llm_scores = [np.zeros(len(pool)) for pool in pools]
        if self.llm_decoder:
            llm, context = self.llm_decoder.llm, self.llm_decoder.attend(encoded)
            for at, beams in enumerate(llm.propose(context, self.llm_decoder.settings.beams)):
                texts = [*map(lexicon.hold if lexicon else str, map(alphabet.normalise, beams))]
                proposals[at]["llm"] = texts[0]
                pools[at] |= {t: alphabet.encode(t).tolist() for t in texts if t not in pools[at]}
            llm_scores = [s.cpu().numpy() for s in llm.score(context, list(map(list, pools)))]
        if scorer:
            scorer([text for pool in pools for text in pool])  # in few passes
        features = map(self.features, log_probs, pools, scorers, llm_scores)
        return list(map(Candidates, log_probs, map(list, pools), features, proposals))

    @property
    def alphabet(self) -> Alphabet:
        """The encoder's labels."""
        return self.search.ngram.alphabet

    def place(self, device: torch.device) -> Self:
        """Move the neural models to ``device``."""
        if self.language_model:
            self.language_model.place(device)
        if self.llm_decoder:
            self.llm_decoder.place(device)
        return self

    def new_scorer(self) -> Scorer | None:
        """Return an empty memory of the pretrained model's scores, if there is such a model."""
        model = self.language_model
        return Scorer(model, "'" in self.alphabet.letters) if model else None

    def _search(
        self, log_probs: Sequence[Floats], scorers: Sequence[Scorer | None]
    ) -> list[dict[str, Mapping[str, Hypothesis]]]:
        """Return for each sentence the best texts of each search, by the name of its column."""
        n_best = _N_BEST_GUIDED if self.language_model else _N_BEST
        n_best = _N_BEST_FOR_LLM if self.llm_decoder else n_best
        found = {}
        if self.plain:
            found["ngram"] = replace(self.search, weights=self.plain, lexicon=None).each(log_probs)
        name = "lexicon" if self.plain else "ngram"
        found[name] = self.search.each(log_probs, 1 if self.language_model else n_best)
        if self.language_model and self.guided:
            guided, found["guided"] = self.search.weighted(self.guided), []
            for scorer in filter(None, dict.fromkeys(scorers)):
                own = [rows for rows, its in zip(log_probs, scorers, strict=True) if its is scorer]
                found["guided"] += scorer.search(guided, own, n_best)
        return [dict(zip(found, each, strict=True)) for each in zip(*found.values(), strict=True)]

    def features(
        self, log_probs: Floats, spelt: Spelt, scorer: Scorer | None, llm: Doubles | float = 0.0
    ) -> Doubles:
        """Return the parts of each text's score, ``(n_texts, n_weights)``."""
        texts, labels, lexicon = list(spelt), list(spelt.values()), self.search.lexicon
        columns: dict[str, ArrayLike] = {
            "ctc": ctc_scores(log_probs, labels),
            "ngram": self.search.ngram.score_tokens(labels),
            "characters": list(map(len, labels)),
            "words": [len(text.split()) for text in texts],
            "llm": llm,
            "word_ngram": lexicon.ngram.score(texts) if lexicon else 0,
            "unknown": list(map(lexicon.count_unknown, texts)) if lexicon else 0,
            "rarity": list(map(lexicon.rarity, texts)) if lexicon else 0,
            "language_model": scorer(texts) if scorer else 0,
        }
        return np.array(np.broadcast_arrays(*(columns[name] for name in Weights._fields))).T

    def without_signal(self, encoded: Encoded) -> list[str]:
        """Return what the search writes if it knows only when a label comes, and if it is a space.

        Every other label gets the log-probability that the right one has on average.
        """
        blind = [rows.copy() for rows in encoded.log_probs()]
        others = [
            at for at in range(self.alphabet.n_classes) if at not in (BLANK, self.alphabet.space)
        ]
        for rows in blind:
            shares = special.softmax(rows[:, others], axis=1)
            rows[:, others] = (shares * rows[:, others]).sum(axis=1, keepdims=True)
        if (scorer := self.new_scorer()) and self.guided:
            found = scorer.search(self.search.weighted(self.guided), blind, 1)
        else:
            found = self.search.each(blind)
        return [next(iter(best)) for best in found]

    def to_checkpoint(self) -> Checkpoint:
        """Return tensors and plain values, for all but the LLM. A pretrained model is named."""
        search = self.search
        return {
            "ngram": search.ngram.to_tensors(),
            "lexicon": search.lexicon and search.lexicon.to_checkpoint(),
            "search": asdict(search.settings),
            "language_model": self.language_model and self.language_model.name,
            "search_weights": [
                w and w._asdict() for w in (search.weights, self.plain, self.guided)
            ],
        }

    @classmethod
    def from_checkpoint(cls, saved: Checkpoint, alphabet: Alphabet) -> Self:
        """Undo `to_checkpoint`."""
        weights, plain, guided = (each and Weights(**each) for each in saved["search_weights"])
        lexicon = saved["lexicon"] and Lexicon.from_checkpoint(saved["lexicon"], alphabet)
        ngram, name = NGram.from_tensors(saved["ngram"], alphabet), saved["language_model"]
        search = BeamSearch(ngram, Search(**saved["search"]), weights, lexicon)
        return cls(search, plain, name and load_language_model(name, _IF_MOVED), guided)


@cache
def _english(alphabet: Alphabet) -> set[str]:
    """Return the English words that ``alphabet`` can spell."""
    apostrophe = alphabet.spell("'")
    words = (word.replace("'", apostrophe) for word in english_words())
    return {word for word in words if not word.strip(alphabet.letters)}


def _share_known(sentences: Sequence[str], known: Collection[str]) -> float:
    """Return the share of the running words that are ``known``."""
    words = " ".join(evenly_spaced(sentences, 1000)).split()
    return sum(word in known for word in words) / len(words)


def _train_words(
    sentences: Sequence[str],
    alphabet: Alphabet,
    allowed: Collection[str] | None,
    model: LanguageModel | None,
) -> NGram[Vocabulary]:
    """Train the n-gram of the text's words, the allowed ones, and a dictionary's if it fits."""
    general = alphabet.words
    if not general and _share_known(sentences, _english(alphabet)) >= _ENGLISH_SHARE:
        general = _english(alphabet)
    own = {word for sentence in sentences for word in sentence.split()}
    vocabulary, base = Vocabulary([*general, *own, *(allowed or ())]), None
    if model and general:
        frequencies = model.frequencies(vocabulary.words)
        base = np.r_[frequencies.max(), frequencies, np.median(frequencies)] / frequencies.sum()
    return NGram.train(sentences, vocabulary, _WORD_ORDER, base)
