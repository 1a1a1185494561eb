"""The DataModule, the LightningModule, and the making of its decoder."""
