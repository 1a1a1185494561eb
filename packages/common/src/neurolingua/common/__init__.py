"""What the model packages share: metrics, controls, training, commands and the report."""
