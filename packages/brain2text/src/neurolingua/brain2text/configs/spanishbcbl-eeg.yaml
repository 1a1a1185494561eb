# The public EEG recordings of people who type Spanish sentences.
data:
  reader: spanishbcbl-eeg
