# The linear path alone, with no network to train.
model:
  network: null
  linear: true
