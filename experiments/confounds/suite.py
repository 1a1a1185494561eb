"""Running ``fit`` on a confounded design, and reading its verdict."""

import importlib
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from experiments.confounds import listening, sentences, stories, words
from experiments.confounds.design import Design
from neurolingua.common.evaluation.evidence import SIGNIFICANCE

DESIGNS = {d.name: d for m in (listening, words, stories, sentences) for d in m.DESIGNS}
HEADLINES = {"shine": "test/envelope_r", "benji": "test/rank_accuracy", "brain2text": "test/cer"}

# Small networks and short training: enough to learn each confound.
_SHORT = {
    "shine": "--model.width=8 --data.batch_size=8 --model.lr=0.01 --trainer.max_epochs=1",
    "benji": "--model.width=8 --model.hidden=[16] --model.n_components=8 "
    "--model.generator_epochs=0 --trainer.max_epochs=1 --trainer.limit_train_batches=8",
    "brain2text": "--model.encoder.conv_width=24 --model.encoder.width=24 "
    "--model.encoder.n_layers=1 --model.encoder.dropout=0 --model.lr=0.012 --model.warmup=10 "
    "--model.search.language_model=null "
    "--model.search.width=4 --data.batch_size=4 --data.splicing=0 --trainer.max_epochs=4",
}


def judge(design: Design, seed: int, response: float = 0, short: bool = True) -> dict[str, Any]:
    """Fit one simulated data set, and return its verdict, score, null and p; or its refusal."""
    main = importlib.import_module(f"neurolingua.{design.package}.cli").main
    with TemporaryDirectory() as name:
        folder = Path(name)
        options = [
            f"--data.source={design.write(folder, seed, response)}",
            *[f"--data.vectors={folder / 'vectors.txt'}"] * (design.package == "benji"),
            *(f"--data.cache={folder / 'cache'}", f"--out={folder / 'run'}"),
            f"--seed_everything={seed}",
            *_SHORT[design.package].split() * short,
            *design.options,
        ]
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
            status = main(["fit", *options])
        if status:
            refusal = errors.getvalue().rpartition(f"{design.package}: ")[2].strip()
            return {"above_chance": False, "refused": True, "verdict": refusal}
        metrics, key = (
            json.loads((folder / "run/metrics.json").read_bytes()),
            design.key or HEADLINES[design.package],
        )
    key = key if key in metrics else "test/encoding_r"  # a story has no trials
    verdict = out.getvalue().rpartition("p = ")[2].partition("\n")[2].strip()
    scores = {"score": metrics[key], "null": metrics[f"{key}_null"], "p": metrics[f"{key}_p"]}
    is_above = scores["p"] < SIGNIFICANCE if design.key else metrics["above_chance"]
    return {"above_chance": is_above, "refused": False, "verdict": verdict, **scores}
