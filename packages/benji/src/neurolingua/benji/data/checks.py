"""Checks that a split can be trained on, and that its score can only come from the brain."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from neurolingua.benji.data.lexicon import Lexicon
from neurolingua.benji.data.trials import Key, Trial, Trials, by_key, read_windows, words_by_layout
from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.recordings.corrected import before_cleaning
from neurolingua.neurodata.recordings.signals import BLOCK_VALUES
from neurolingua.neurodata.splitting.leaks import check_no_trigger_channel

MIN_TRAINING_TRIALS = 4  # per subject and modality


def check_sizes(parts: Trials, held_out: str) -> None:
    """Refuse a part, or a subject's training data, that is too small to use."""
    mend = f"Holding out {held_out} leaves too little. Add data, or change --data.split."
    words = {part: words_by_layout(trials) for part, trials in parts.items()}
    for name in sorted(set().union(*words.values())):
        for part in parts:
            if len(words[part][name]) < 2:
                raise InputError(f"The {part} part has fewer than two words in {name}.\n{mend}")
        known = words["train"][name] | words["val"][name]
        tested = [trial.word for trial in parts["test"] if trial.layout.name == name]
        new = [word for word in tested if word not in known]
        if len({*new}) == 1 and 2 * len(new) > len(tested):
            raise InputError(
                f"Most test trials in {name} are of one new word, '{new[0]}', which cannot be "
                "ranked.\nIf trials are sorted by word, use --data.split word or a split column."
            )
    for (name, subject), own in by_key(parts["train"]).items():
        if len(own) < MIN_TRAINING_TRIALS or len({trial.word for trial in own}) < 2:
            raise InputError(f"Subject {subject} has {len(own)} training trials in {name}.\n{mend}")


def check_labels_are_known(parts: Trials, lexicon: Lexicon) -> None:
    """Refuse to test new labels: only vectors relate them to those of training."""
    known = {trial.word for trial in parts["train"] + parts["val"]}
    if lexicon.has_labels and (new := sorted({trial.word for trial in parts["test"]} - known)):
        raise InputError(
            f"The label '{new[0]}' is not in training, so it cannot be decoded.\n"
            "Use a split that keeps every label in training, or name --data.vectors for words."
        )


def check_subjects_continue(
    train: Sequence[Trial], known: Collection[Key], fingerprints: Collection[int]
) -> None:
    """Refuse to fine-tune a known subject without their earlier trials, which would be lost."""
    for key, own in by_key(train).items():
        if key in known and not any(trial.fingerprint() in fingerprints for trial in own):
            raise InputError(
                f"The run has a subject {key.subject} in {key.layout}, whose model would be "
                "replaced.\nInclude their earlier recordings or, if this is another person, "
                "rename them."
            )


def check_channels(trials: Sequence[Trial]) -> None:
    """Refuse a subject's data if it is flat, or if a channel is a trigger that codes the word."""
    for own in by_key(trials).values():
        layout, name = own[0].layout, own[0].recording.name
        n_read = 4 * BLOCK_VALUES // (layout.n_chans * layout.n_times)
        sample = sorted(own, key=lambda trial: trial.word)[: max(2, n_read)]
        windows = read_windows([replace(t, recording=before_cleaning(t.recording)) for t in sample])
        check_no_trigger_channel(name, layout.channels, windows, [trial.word for trial in sample])


def check_no_copies(test: Sequence[Trial], fingerprints: Collection[int]) -> None:
    """Refuse a test trial that is, sample for sample, one that the model learns from."""
    for trial in test:
        if trial.fingerprint() in fingerprints:
            raise InputError(
                f"The test trial of '{trial.word}' in {trial.recording.name} has the very "
                "samples of one in training.\nRemove the copy, or test on other recordings."
            )
