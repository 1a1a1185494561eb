"""The DataModule, the LightningModules and calibration."""
