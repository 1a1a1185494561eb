# Only the linear filter per listener (the linear path), with no network to train.
model:
  network: null
  linear: true
