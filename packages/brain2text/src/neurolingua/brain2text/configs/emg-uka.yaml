# Facial EMG of read sentences: fast speech, little of it, and electrodes that move by session.
data:
  reader: emg-uka
  sessions_as_subjects: true
  splicing: 0.9
  batch_size: 12
  preprocessing:
    notch: null
    highpass: null
    lowpass: null
    sfreq: 50
    emg_features: true
    scaling: standard
model:
  encoder:
    labels_per_frame: 2
    conv_width: 96
    n_layers: 2
    dropout: 0.15
    conv_dropout: 0.1
  augmentation:
    noise: 0.3
  search:
    width: 400
  weight_decay: 0.15
  average_decay: 0.995
trainer:
  max_epochs: 52
  check_val_every_n_epoch: 4
