# The recipe of Xu et al. (2026). The paper's precision, 16-mixed, needs a GPU.
# The paper's preprocessing is unpublished, so ours is kept. A last, incomplete window is scored.
patience: null
model:
  linear: false  # on little data, networks lose to the linear path
  width: 96
  correlation: window  # this rewards a falling ramp, which needs no brain signal
  attention_dropout: 0.1
  mixing: 0.0  # the default mixes windows, so that targets cannot be recalled
  lr: 0.0003
  schedule: plateau
  average_decay: 0.0
  overlap: 0.0  # the default overlaps windows, which leaves no seams
  scoring: pooled
data:
  window: 30.0
  sampling: fixed  # with fixed windows, the network memorises a short stimulus
  refit: false
  batch_size: 8
  preprocessing:
    clean: false
trainer:
  max_epochs: 60
