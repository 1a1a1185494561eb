# After demo, for the small forms: enough to run every stage, and too little to learn.
data:
  batch_size: 24
  simulation: {n_subjects: 2, n_words: 12, n_runs: 3, n_repeats: 1, sensors: grad}
model: {width: 8, hidden: [16], n_components: 8, generator_epochs: 1}
trainer: {max_epochs: 1, limit_train_batches: 4}
