# For a first look: a small network, a short training, and no language model to download.
data:
  batch_size: 4
model:
  lr: 0.012
  encoder:
    conv_width: 32
    width: 48
    n_layers: 1
    dropout: 0.0
  search:
    language_model: null
    width: 30
trainer:
  max_epochs: 8
