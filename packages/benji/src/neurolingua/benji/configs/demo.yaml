# Simulated readers in all three modalities, and just enough training to decode them.
data:
  reader: simulated
  tmax: 0.7
  unseen_words: 0.25
  preprocessing:
    notch: null
    highpass: 0.5
    lowpass: 20
    sfreq: 64
  simulation:
    n_words: 32
    n_runs: 4
    sfreq: 64
model:
  generator_epochs: 4
trainer:
  max_epochs: 7
