"""The base DataModule and LightningModule, and the Trainers that run them."""
