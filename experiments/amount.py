"""SHINE's network, linear path and blend against the amount of simulated training data.

``python -m experiments.amount OUT`` prints the scores and writes ``shine-amount.svg``. Half of
the response's power is induced, so that there is something for a network to find. One fit gives
all three scores. It is the default's, but for a limit on the passes over much data.
"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning import Trainer, seed_everything
from matplotlib.figure import Figure

from neurolingua.common.evaluation.report import figures
from neurolingua.common.linear.baseline import RidgeBaseline
from neurolingua.common.storage.run_folder import RunFolder
from neurolingua.common.training.callbacks import RunKeeper
from neurolingua.common.training.hardware import default_precision
from neurolingua.common.training.subsets import Subset
from neurolingua.neurodata.simulators import Listening
from neurolingua.shine import ShineDataModule, ShineModule
from neurolingua.shine.decoding.decoder import Decoder

LISTENING = Listening(10, 90, 60, montage="biosemi16", sfreq=64, snr=0.01, induced=0.5)
N_NEW, N_VAL, N_TEST = 2, 5, 10  # listeners kept out of training, and stories likewise
N_HELD = N_VAL + N_TEST
# The signal-to-noise ratio, each listener's minutes of training data, and the most epochs.
POINTS = (0.01, 1, 40), (0.01, 4, 40), (0.01, 15, 5), (0.01, 75, 4), (0, 4, 40)
LINES: dict[str, dict[str, Any]] = {
    "Default": {"color": figures.MODEL, "linewidth": 4, "alpha": 0.5},
    "Network alone": {"color": figures.NEW},
    "Linear path": {"color": figures.INK, "linestyle": "--"},
    "Ridge": {"color": figures.RIDGE},
}


def open_data(root: Path, listening: Listening, n_stories: int) -> ShineDataModule:
    """Simulate ``listening`` once, and train on ``n_stories`` of each listener's."""
    if not root.exists():
        listening.write(root)
    data = ShineDataModule(
        root,
        targets="envelope",
        refit=False,
        val_fraction=N_VAL / listening.n_stories,
        test_fraction=N_TEST / listening.n_stories,
        test_subjects=[f"{listening.n_subjects - back:02d}" for back in range(N_NEW)],
        subset=Subset(n_stories / (listening.n_stories - N_HELD)),
    )
    data.setup()
    return data


def fit(module: ShineModule, data: ShineDataModule, out: Path, **limits: Any) -> Decoder:
    """Train as ``shine fit`` does, and return the decoder that validated best."""
    seed_everything(0, verbose=False)
    out.mkdir(parents=True, exist_ok=True)
    keeper = RunKeeper(RunFolder(out), patience=4)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"precision": default_precision("cpu"), "num_sanity_val_steps": 0, **quiet, **limits}
    Trainer(accelerator="cpu", callbacks=keeper, gradient_clip_val=5, **options).fit(module, data)
    return Decoder.from_checkpoint(keeper.best)


def score(decoder: Decoder, data: ShineDataModule) -> pd.DataFrame:
    """Return each decoder's test r, for listeners in training and for new ones."""
    assert decoder.linear
    ridge, rows = RidgeBaseline.fit(data.pairs("train"), data.pairs("val"), data.sfreq), []
    for _, subject, signal, target in data.examples("test"):
        paths = decoder.apply_network(signal), decoder.linear.predict(signal, subject)
        outputs = (
            decoder.combine(paths, subject),
            *paths,
            ridge.predict(signal, subject)[ridge.best],
        )
        r = np.corrcoef([target.read()[0], *(output[0] for output in outputs)])[0, 1:]
        rows.append(["in training" if subject in data.input_spec.subjects else "new", *r])
    return pd.DataFrame(rows, columns=["listeners", *LINES]).groupby("listeners").mean()


def measure(out: Path, snr: float, n_stories: int, max_epochs: int) -> pd.DataFrame:
    """Return the scores of one fit, which is not repeated if ``out`` has them."""
    name = f"snr-{snr:g}-stories-{n_stories}"
    if not (file := out / name / "scores.csv").exists():
        listening = LISTENING if snr else replace(LISTENING, snr=0, n_stories=n_stories + N_HELD)
        data = open_data(out / f"snr-{snr:g}", listening, n_stories)
        decoder = fit(ShineModule(), data, file.parent, max_epochs=max_epochs)
        minutes = sum(segment.duration for segment in data.split.train) / 60
        scores = score(decoder, data).assign(snr=snr, minutes=minutes, share=decoder.blend.share)
        scores.to_csv(file)
    return pd.read_csv(file)


def plot(table: pd.DataFrame) -> str:
    """Return the figure as SVG."""
    with figures.style():
        figure = Figure((8, 3.4))
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (listeners, rows) in zip(panels, table.groupby("listeners"), strict=True):
            real, control = rows[rows["snr"] > 0], rows[rows["snr"] == 0]
            for name, look in LINES.items():
                axes.plot(real["minutes"], real[name], marker=".", label=name, **look)
                axes.plot(control["minutes"], control[name], "x", color=look["color"])
            axes.annotate("no signal", (control["minutes"].max() * 1.15, 0), va="center")
            axes.set(
                xscale="log", xlabel="Minutes of training data", title=f"Listeners: {listeners}"
            )
            axes.set_xticks(real["minutes"], [f"{m:.0f}" for m in real["minutes"]])
            axes.minorticks_off()
        panels[0].set_ylabel("Test r")
        panels[0].legend(loc="lower right")
        return figures.as_svg(figure, simulated=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = pd.concat(measure(folder, *point) for point in POINTS)
    print(results.round(3).to_string(index=False))
    (folder / "shine-amount.svg").write_text(plot(results), encoding="utf-8")
