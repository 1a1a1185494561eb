package: shine
trials: 50
rows:
  default: {}
space:
  model.lr: {low: 0.0003, high: 0.01, log: true}
  model.weight_decay: {low: 0.001, high: 0.3, log: true}
  model.dropout: {low: 0.0, high: 0.4}
  data.batch_size: [8, 16, 32]
small:
  trials: 2
  settings: {config: demo, model.width: 8, trainer: {max_epochs: 1, limit_train_batches: 4}}
