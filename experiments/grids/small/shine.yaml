# A few steps on a little simulated data: enough to see that a grid runs.
data:
  window: 1.0
  batch_size: 4
  simulation: {n_subjects: 2, n_stories: 4, duration: 8, montage: biosemi16}
model:
  width: 8
trainer:
  max_epochs: 1
  limit_train_batches: 3
