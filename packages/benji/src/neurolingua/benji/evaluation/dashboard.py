"""What ``compare`` and W&B show of BENJI's runs."""

from neurolingua.common.evaluation.dashboard import Dashboard

DASHBOARD = Dashboard(
    "benji",
    scores=["test/rank_accuracy", "test/top1", "test/generation_accuracy"],
    other_scores=["test/encoding_r", "test/passage_accuracy", "test/meaning_gain"],
    curves={
        "Decoding": ["train/loss", "val/rank_accuracy", "val/top1"],
        "Generation": ["generator-train/loss", "generator-val/variance_explained"],
    },
    tables=["subjects", "predictions"],
    # The report's ERPs are left out, being means of the signal.
    figures={"figures/confusions": "Confusions", "figures/confidence": "Confidence"},
)
