"""Words in their sentences, where each occurrence has its own vector."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurolingua.benji.data.lexicon import bare
from neurolingua.benji.data.mixture import Block, Mixture
from neurolingua.benji.data.trials import Context, Trial
from neurolingua.benji.decoding.model import Model
from neurolingua.neurodata import Cache
from neurolingua.neurodata.recordings.signals import Floats


def with_contexts(trials: Sequence[Trial]) -> list[Trial]:
    """Find each trial's word in the text of its sentence event, if it has one."""
    found = []
    for recording, own in itertools.groupby(trials, lambda trial: trial.recording):
        sentences = recording.events[recording.events["kind"] == "sentence"]
        texts = [(), *(tuple(filter(None, map(bare, text.split()))) for text in sentences["text"])]
        starts = sentences["onset"].tolist()
        for number, alike in itertools.groupby(own, lambda t: bisect.bisect(starts, t.onset)):  # noqa: B023
            words, at = [word.lower() for word in texts[number]], -1
            for trial in alike:
                is_found = (word := bare(trial.word).lower()) in words[at + 1 :]
                at = words.index(word, at + 1) if is_found else at
                context = Context(texts[number], at) if is_found else None
                found.append(replace(trial, context=context))
    return found


def occurrence_vectors(trials: Sequence[Trial], model: Model, cache: Cache) -> dict[str, Floats]:
    """Return the centred unit vectors of the trials in sentences, by `Trial.occurrence`."""
    distinct = {trial.occurrence: (trial.word, trial.context) for trial in trials if trial.context}
    if not distinct:
        return {}
    words, contexts = zip(*distinct.values(), strict=True)
    texts = sorted({context.sentence for context in contexts})
    firsts = dict(zip(texts, itertools.accumulate(map(len, texts), initial=0), strict=False))
    rows = [firsts[sentence] + at for sentence, at in contexts]
    lexicon, parts, blocks, start = model.lexicon, [], [], 0
    for source, block in zip(lexicon.sources, model.mixture.blocks, strict=True):
        if block.layer is None:
            own = lexicon.vectors.matrix[:, block.start : block.stop]
            parts.append(own[[lexicon.rows[word] for word in words]])
        else:
            states = source.model().encode(texts, [block.layer], False, model.device, cache)
            parts.append(states[0, rows])
        blocks.append(Block(start, start := start + source.n_dims, weight=block.weight))
    vectors = np.hstack(parts)
    return dict(zip(distinct, Mixture.of(blocks, vectors)(vectors), strict=True))
