# Simulated listeners, and just enough training to decode them.
data:
  reader: simulated
  batch_size: 16
trainer:
  max_epochs: 4
