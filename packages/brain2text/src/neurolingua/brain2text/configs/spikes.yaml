# Binned spike counts or band power from an implant, in bins of 20 ms.
data:
  preprocessing:
    activity: spikes
    sfreq: 50
model:
  augmentation:
    noise: 0.3
    idle: 0.5
