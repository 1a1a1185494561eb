r"""Recalibration on the simulated implant: ten days of drift, and an hour of rest and noise.

    neurodata simulate implant --out implant
    brain2text fit --config spikes --config causal --config experiments/brain2text/implant.yaml \
        --data.source implant/day01.csv --out RUN
    python -m experiments.brain2text.implant RUN days
    python -m experiments.brain2text.implant RUN rest

For another implant, give its ``--seed`` to the simulator, and after ``days`` or ``rest``. No
sentence is used twice on one day, and none was in training.
"""

import sys

import numpy as np
from rapidfuzz.distance import Levenshtein

from neurolingua.brain2text import Recalibrator, load
from neurolingua.brain2text.data.examples import scramble
from neurolingua.neurodata import Implant, Typing

SUBJECT = "01"
N_SCORED, N_DAILY = 600, 150  # sentences on the first and last day; to adapt on and score between


def record(implant, day, prompts, take):
    """Return a run's counts, and the keywords that give its rate and its sentences' times."""
    counts, events = implant.record(day, prompts, take)
    spans = [(event.onset, event.duration) for event in events if event.trial_type == "sentence"]
    return counts, {"sfreq": implant.sfreq, "segments": spans, "subject": SUBJECT}


def edits(decoder, prompts, counts, options):
    """Return the word errors in each sentence."""
    pairs = zip(decoder(counts, **options), prompts, strict=True)
    return np.array([Levenshtein.distance(one.text.split(), true.split()) for one, true in pairs])


def n_words(prompts):
    """Count the words of all sentences."""
    return len(" ".join(prompts).split())


def days(implant, start, scored, spoken):
    """Adapt each day's layer on from the day before, and score other sentences of that day."""
    decoder, rng, results = start, np.random.default_rng(0), []
    for day in range(10):
        prompts = scored if day in (0, 9) else scored[day % 4 * N_DAILY :][:N_DAILY]
        if day:
            today = rng.choice(spoken, N_DAILY, replace=False).tolist()
            counts, options = record(implant, day, today, 200)
            decoder = decoder.adapt(counts, **options)
        run = record(implant, day, prompts, 100)
        results.append(edits(decoder, prompts, *run))
        few = prompts[:N_DAILY]  # enough, where errors are many
        fixed = edits(start, few, run[0], run[1] | {"segments": run[1]["segments"][:N_DAILY]})
        print(
            f"Simulated day {day + 1}: WER {results[-1].sum() / n_words(prompts):.4f} "
            f"({results[-1].sum()} of {n_words(prompts)} words); "
            f"without adaptation {fixed.sum() / n_words(few):.3f} (of {n_words(few)})",
            flush=True,
        )
    draws = rng.integers(N_SCORED, size=(10_000, N_SCORED))
    low, high = np.quantile(results[9][draws].sum(1) / results[0][draws].sum(1), [0.025, 0.975])
    print(f"Day 10 over day 1: {results[9].sum() / results[0].sum():.2f} [{low:.2f}, {high:.2f}]")
    print(f"Days 2 to 9 over day 1: {np.sum(results[1:9]) / 2 / results[0].sum():.2f}")


def rest(implant, start, scored, spoken):
    """Stream a drifted day's first sentences and then an hour of no use, adapting throughout."""
    rng, (typing, _) = np.random.default_rng(0), record(implant, 2, spoken[:100], 300)
    quiet, n_times = implant.record(2, [], 301, rest=1800)[0], round(450 * implant.sfreq)
    bursts = rng.lognormal(0, 0.7, n_times // 10).repeat(10)
    stages = {
        "49 sentences": record(implant, 2, spoken[100:149], 302)[0],
        "30 min of rest": quiet,
        "7.5 min of white noise": rng.poisson(0.5, (len(quiet), n_times)),
        "7.5 min of bursts on all channels": rng.poisson(quiet.mean(1, keepdims=True) * bursts),
        "7.5 min of phase-scrambled typing": scramble(typing[:, :n_times].astype("f4"), rng),
        "7.5 min of typing with shuffled channels": rng.permutation(typing[:, :n_times]),
    }
    recalibrator, prompts = Recalibrator(start, SUBJECT), scored[:N_DAILY]
    recalibrator.follow(stream := start.stream(implant.sfreq, subject=SUBJECT), waits=True)
    run = record(implant, 2, prompts, 100)
    print(f"Before: WER {edits(start, prompts, *run).sum() / n_words(prompts):.4f}")
    for name, signal in stages.items():
        n_written = len(stream.push(signal).sentences)
        wer = edits(recalibrator.decoder, prompts, *run).sum() / n_words(prompts)
        print(f"After {name}: {n_written} written. {recalibrator} WER {wer:.4f}", flush=True)


if __name__ == "__main__":
    trained = load(sys.argv[1])
    met = {*trained.checkpoint["sentences"]}
    new = [text for text in Typing(n_sentences=2500, seed=2).prompts() if text not in met]
    implant = Implant(seed=int(sys.argv[3]) if sys.argv[3:] else 0)
    {"days": days, "rest": rest}[sys.argv[2]](implant, trained, new[:N_SCORED], new[N_SCORED:])
