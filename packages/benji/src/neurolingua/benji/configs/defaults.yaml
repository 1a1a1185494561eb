# Applied before every other config. The model's and data's defaults are in their classes.
patience: 4
trainer:
  max_epochs: 30
  gradient_clip_val: 1.0
