# After v1: the size and recipe of Lévy et al. (2025).
patience: 30
model:
  encoder:
    virtual_channels: 270
    projection: 512
    conv_width: 2048
    width: 2048
    n_layers: 4
    attention_dropout: 0.1
    conv_dropout: 0.5
    input_dropout: 0.2
  augmentation:
    generic: 0.0
  search:
    language_model: null
    lexicon: false
    order: 9
    width: 30
    max_labels: 5
    weight: 2.1715  # 5 per decimal logarithm
  optimizer: adamw
  lr: 0.00005
  warmup: 60000
  weight_decay: 0.0001
data:
  splicing: 0.0
  batch_size: 2  # about the paper's 64 keys
  preprocessing:
    clean: false
trainer:
  max_epochs: 300
