# The synchronous model of Lévy et al. (2025), sized to the data. It needs the times of the keys.
model:
  encoder:
    kind: synchronous
  augmentation:
    offset: 0.0
    stretch: 0.0
    time_mask: 0.0
data:
  rest: 0.0
  preprocessing:
    notch: null
    highpass: 0.1
    lowpass: 20
    sfreq: 50
    clip: null  # the model clips, after its baseline correction
