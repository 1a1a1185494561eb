"""What ``compare`` and W&B show of Brain2Qwerty's runs."""

from neurolingua.common.evaluation.dashboard import Dashboard

DASHBOARD = Dashboard(
    "brain2text",
    scores=["test/cer", "test/wer"],
    curves={
        "Encoder": ["train/loss", "val/greedy_cer", "val/greedy_wer"],
        "Word vectors": ["alignment-train/loss", "alignment-val/loss"],
        "Adapter": ["adapter-train/loss", "adapter-val/loss"],
    },
    tables=["subjects", "predictions"],
    figures={"figures/coverage": "Error against coverage"},
)
