# The recipe of BENJI's write-up, with the sizes and rates of its published code.
patience: null
model:
  width: 512
  n_components: 1000
  hidden: [2048, 1024]
  dropout: 0.3
  subject_layers: false
  linear_path: false
  lr: 0.0003
  weight_decay: 0.0001
  warmup_epochs: 5
  average_decay: 0.0
  generator_epochs: 30
  generator_lr: 0.0001
  band_loss: power
data:
  tmax: 0.6
  fmri_window: 2.0
  preprocessing:
    lag: 4
    clean: false
trainer:
  max_epochs: 50
