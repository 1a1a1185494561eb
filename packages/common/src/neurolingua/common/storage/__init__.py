"""What a run stores: its folder, config, checkpoints and known stimuli."""
