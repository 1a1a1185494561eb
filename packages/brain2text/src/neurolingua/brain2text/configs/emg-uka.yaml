# Facial EMG of read sentences: fast speech, little of it, and electrodes that move by session.
data:
  reader: emg-uka
  units: phonemes
  sessions_as_subjects: true
  splicing: 0.5
  batch_size: 16
  preprocessing:
    notch: null
    highpass: null
    lowpass: null
    sfreq: 50
    emg_features: true
    scaling: standard
model:
  encoder:
    conv_width: 96
    width: 96
    n_blocks: 4
    n_layers: 0
    frame_rate: 50
    conv_dropout: 0.2
  augmentation:
    noise: 0.2
    crosstalk: 0.3
    n_time_masks: 3
    time_mask: 0.12
  search:
    width: 800
  early_weight: 0
  weight_decay: 0.1
  average_decay: 0.99
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 5
