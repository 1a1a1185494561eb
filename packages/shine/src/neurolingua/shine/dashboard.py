"""What ``compare`` and W&B show of SHINE's runs."""

from neurolingua.common.dashboard import Dashboard

DASHBOARD = Dashboard(
    "shine",
    scores=["test/envelope_r", "test/mel_r"],
    curves={"Training": ["train/loss", "val/envelope_r", "val/mel_r"]},
    tables=["subjects"],
    figures={"figures/envelopes": "Reconstructed envelopes", "figures/bands": "Mel bands"},
)
