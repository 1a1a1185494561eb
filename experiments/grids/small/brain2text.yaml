# After demo, for the small forms: enough to run every stage, and too little to learn.
data:
  semantic_model: null
  val_fraction: 0.15
  simulation: {n_sentences: 20, sfreq: 50, key_interval: 0.1}
model:
  encoder: {virtual_channels: 4, projection: 8, conv_width: 8, width: 8}
  augmentation: {time_mask: 0.2}
  search: {order: 3, width: 2, weight: 0.5, language_model: null}
  llm: {align_from: 0, read_from: 0, epochs: 1, batch_size: 4, beams: 1}
trainer: {max_epochs: 1, limit_train_batches: 2, accumulate_grad_batches: 1}
