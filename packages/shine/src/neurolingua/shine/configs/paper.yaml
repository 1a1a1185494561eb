# The recipe of Xu et al. (2026). The paper's precision, 16-mixed, needs a GPU.
patience: null
model:
  linear: false
  width: 96
  correlation: window
  attention_dropout: 0.1
  mixing: 0.0
  lr: 0.0003
  schedule: plateau
  average_decay: 0.0
  overlap: 0.0
  scoring: pooled
data:
  window: 30.0
  sampling: fixed
  refit: false
  batch_size: 8
  preprocessing:
    clean: false
trainer:
  max_epochs: 60
