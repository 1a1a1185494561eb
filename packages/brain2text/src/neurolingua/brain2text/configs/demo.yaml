# Simulated typists in an EEG cap, and a small network that soon reads them.
data:
  reader: simulated
  batch_size: 4
  preprocessing:
    notch: null
    lowpass: null
    sfreq: 50
  simulation:
    n_subjects: 2
    n_sentences: 150
    sensors: eeg
    montage: biosemi32
    key_interval: 0.16
    snr: 0.6
model:
  lr: 0.012
  encoder:
    conv_width: 32
    width: 48
    n_layers: 1
    dropout: 0.0
  search:
    language_model: null
    width: 30
trainer:
  max_epochs: 4
