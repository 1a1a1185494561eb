# Applied before every other config. The model's and data's defaults are in their classes.
trainer:
  max_epochs: 40
  gradient_clip_val: 1.0
