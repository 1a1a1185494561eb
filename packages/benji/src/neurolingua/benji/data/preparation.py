"""From a source's recordings to the trials that a model can use. What is lost is reported."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from neurolingua.benji.data.layouts import FMRI, Layout
from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.data.trials import Key, Trial, Trials, cut_trials, word_events
from neurolingua.neurodata.errors import InputError, name_some
from neurolingua.neurodata.io.omissions import leave_out, share
from neurolingua.neurodata.recordings.recording import Recording
from neurolingua.neurodata.splitting.text_fingerprints import with_passages


def with_words(recordings: Sequence[Recording]) -> list[Recording]:
    """Keep the recordings that have word events, and fingerprint their text."""
    if wordless := [recording.name for recording in recordings if word_events(recording).empty]:
        names = name_some(wordless, limit=3)
        if len(wordless) == len(recordings):
            is_derived = "_desc-preproc_" in names
            hint = "the BIDS root, not its derivatives, or " * is_derived
            raise InputError(f"No words are given for {names}. Name {hint}its events.")
        leave_out(f"{share(len(wordless), len(recordings), 'recordings')} have no words: {names}.")
    return [with_passages(recording) for recording in recordings if len(word_events(recording))]


def cut_all(recordings: Sequence[Recording], layouts: Mapping[Recording, Layout]) -> list[Trial]:
    """Cut each recording into the trials of its layout."""
    trials = [t for r in recordings for t in cut_trials(layouts[r].arrange(r), layouts[r])]
    n_words = sum(len(word_events(recording)) for recording in recordings)
    if 2 * len(trials) < n_words:
        raise InputError(
            f"Only {len(trials)} of {n_words} words have a whole window of good signal. "
            "Check their onsets, and --data.tmin, --data.tmax or --data.fmri_window."
        )
    if n_lost := n_words - len(trials):
        leave_out(f"{share(n_lost, n_words, 'words')} have no whole window of good signal.")
    return trials


def with_vectors(trials: Sequence[Trial], lexicon: Lexicon) -> list[Trial]:
    """Keep the trials whose word has a vector, and spell the word as ``lexicon`` does."""
    counts = Counter(trial.word for trial in trials)
    spelt = {text: lexicon.spell(text) for text in counts}
    kept = [replace(t, word=word) for t in trials if (word := spelt[t.word]) is not None]
    if missing := [repr(text) for text, _ in counts.most_common() if spelt[text] is None]:
        lost = share(len(trials) - len(kept), len(trials), "trials")
        if 2 * len(kept) < len(trials):
            raise InputError(
                f"The words of {lost} have no vector: {name_some(missing)}.\n"
                "Name vectors that have them with --data.vectors, or 'labels' if they are no words."
            )
        leave_out(f"{lost} have no word vector: {name_some(missing, 12)}.")
    return kept


def with_known_voxels(parts: Trials, known: Collection[Key], holds_out_subjects: bool) -> Trials:
    """Leave out the fMRI of subjects who are not in training: voxels do not correspond."""
    kept = {p: [t for t in parts[p] if t.key in known or not t.layout.is_fmri] for p in parts}
    for part, trials in parts.items():
        if who := name_some(sorted({trial.subject for trial in {*trials} - {*kept[part]}})):
            if not kept[part] or (holds_out_subjects and {key.layout for key in known} == {FMRI}):
                raise InputError(
                    f"Voxels do not correspond between people, and training has no fMRI of {who}."
                    "\nTrain on all, or add a subject with fit --from RUN."
                )
            lost = share(len(trials) - len(kept[part]), len(trials), f"{part} trials")
            leave_out(f"{lost} are fMRI of {who}, whose voxels are not in training.")
    return kept
