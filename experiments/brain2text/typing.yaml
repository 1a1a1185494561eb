# The default recipe on typists simulated at 50 Hz, for as many epochs as suit a CPU.
data:
  preprocessing:
    notch: null
    lowpass: null
    sfreq: 50
trainer:
  max_epochs: 3
