# Simulated listeners, and just enough training to decode them.
data:
  reader: simulated
  batch_size: 16
model:
  lr: 0.003
trainer:
  max_epochs: 4
