"""What ``compare`` and W&B show of SHINE's runs."""

from neurolingua.common.evaluation.dashboard import Dashboard

DASHBOARD = Dashboard(
    "shine",
    scores=["test/envelope_r", "test/mel_r", "test/speech_f1", "test/attention_accuracy/10s"],
    curves={"Training": ["train/loss", "val/envelope_r", "val/mel_r", "val/speech_f1"]},
    tables=["subjects"],
    figures={
        "figures/attention": "Attention",
        "figures/envelopes": "Reconstructed envelopes",
        "figures/bands": "Mel bands",
        "figures/spectrogram": "Spectrogram",
        "figures/matches": "Match against mismatch",
        "figures/responses": "Response functions",
        "figures/patterns": "What the decoder uses",
    },
)
