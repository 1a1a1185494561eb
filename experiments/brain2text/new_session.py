"""Recalibration on real EMG: sessions left out of training, with their labels and without.

    python -m experiments.brain2text.new_session EMG_UKA LM_TEXT OUT

Five sessions of speaker 008 are left out, and so are their 50 sentences wherever they occur. The
first of them served to choose the method, and is not scored. In each of the others, 30 utterances
adapt the model and 20 are scored, always with the base run's search. Runs that OUT has are reused.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from neurolingua import brain2text
from neurolingua.brain2text.decoding.lexicon import Lexicon
from neurolingua.neurodata.recordings.events import make_events
from neurolingua.neurodata.sources import find_recordings

LEFT_OUT = "004", "005", "006", "007", "008"
N_SCORED, N_VALIDATION = 20, 2
BASE = {
    "val_fraction": 0.08,
    "test_fraction": 0.02,
    "splicing": 0.7,
    "weight_decay": 0.2,
    "average_decay": 0.995,
    "max_epochs": 40,
    "check_val_every_n_epoch": 10,
    "model": {"search": {"language_model": None, "width": 400}},
}
# Only the encoder of a fine-tuned run is used, as it is after the last epoch.
TUNING = {"lm_text": None, "check_val_every_n_epoch": BASE["max_epochs"], "skip_test": True}


def text(recording):
    """Return an utterance's normalised sentence."""
    return brain2text.Alphabet().normalise(
        recording.events.text[recording.events.kind == "sentence"].iloc[0]
    )


def words(recordings):
    """Return the different words of these utterances."""
    return sorted({word for recording in recordings for word in text(recording).split()})


def fitted(recordings, out, *config, **options):
    """Return the decoder of the run ``out``, fitting it if need be."""
    if not (out / "model.ckpt").exists():
        brain2text.fit(recordings, config, out, **options)
    return brain2text.load(out)


def with_vocabulary(decoder, allowed):
    """Return the sentence decoder of ``decoder``, held to other words."""
    finder = decoder.tuned.finder
    lexicon = Lexicon(finder.search.lexicon.ngram, decoder.alphabet, allowed)
    finder = replace(finder, search=replace(finder.search, lexicon=lexicon))
    return replace(decoder.tuned, finder=finder)


def edits(decoder, subject, search, scored):
    """Return the word errors in each utterance, from this encoder and that search."""
    decoder = replace(decoder.for_subject(subject), sentence_decoder=search)
    found = (str(decoder(recording, subject=subject)) for recording in scored)
    return [
        Levenshtein.distance(f.split(), text(r).split()) for f, r in zip(found, scored, strict=True)
    ]


def report(title, rows):
    """Print WERs from rows of words and three edits, and a bootstrap of the share recovered."""
    n_words, *totals = np.sum(rows, axis=0)
    draws = np.random.default_rng(0).integers(len(rows), size=(10_000, len(rows)))
    _, none, free, labelled = np.array(rows)[draws].sum(axis=1).T
    with np.errstate(all="ignore"):
        low, high = np.nanquantile(
            (none - free) / (none - labelled), [0.025, 0.975], method="nearest"
        )
        share = (totals[0] - totals[1]) / (totals[0] - totals[2])
    print(
        f"{title}, {n_words} words: WER unadapted, without labels, with labels",
        *(f"{total / n_words:.3f}" for total in totals),
        f"recovered {share:.2f} [{low:.2f}, {high:.2f}]",
        flush=True,
    )


def parts(recordings):
    """Yield each scored session's name, its utterances to adapt on, and those to score."""
    for turn, session in enumerate(LEFT_OUT[1:]):
        own = sorted(
            (r for r in recordings if (r.subject, r.session) == ("008", session)), key=text
        )
        own = own[12 * turn :] + own[: 12 * turn]
        yield f"008-{session}", own[N_SCORED:], own[:N_SCORED]


def fine_tuned(out, subject, spoken, scored):
    """Return the base run, fine-tuned with the labels and times of ``spoken``."""
    splits = ["val"] * N_VALIDATION + ["train"] * (len(spoken) - N_VALIDATION) + ["test"] * N_SCORED
    marked = [replace(r, split=split) for r, split in zip(spoken + scored, splits, strict=True)]
    return fitted(marked, out / subject, from_=out / "base", **TUNING)


def main(source, lm_text, out):
    """Fit, adapt and score."""
    recordings = [listing.read() for listing in find_recordings(source, "emg-uka")]
    unseen = [r for r in recordings if r.subject == "008" and r.session in LEFT_OUT]
    texts = set(map(text, unseen))
    others = [r for r in recordings if text(r) not in texts]
    base = fitted(
        others, out / "base", "emg-uka", vocabulary=words(unseen), lm_text=lm_text, **BASE
    )
    rows = {"the scored sentences": [], "all 50 sentences": []}
    for subject, spoken, scored in parts(recordings):
        unlabelled = base.adapt([replace(r, events=make_events([])) for r in spoken], subject)
        labelled = fine_tuned(out, subject, spoken, scored)
        decoders = (base, None), (unlabelled, subject), (labelled, subject)
        for name, allowed in zip(rows, (scored, unseen), strict=True):
            search, sizes = (
                with_vocabulary(base, words(allowed)),
                [len(text(r).split()) for r in scored],
            )
            rows[name] += zip(
                sizes, *(edits(*each, search, scored) for each in decoders), strict=True
            )
            report(f"{subject}, words of {name}", rows[name][-N_SCORED:])
    for name, own in rows.items():
        report(f"All, words of {name}", own)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
