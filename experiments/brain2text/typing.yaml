# The default recipe on the simulated typists, at half the rate and for few epochs, to suit a CPU.
data:
  preprocessing:
    notch: null
    lowpass: null
    sfreq: 50
trainer:
  max_epochs: 4
