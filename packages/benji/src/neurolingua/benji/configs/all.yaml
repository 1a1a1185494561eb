# EEG, MEG and fMRI together. The source holds the folders n400, libribrain and huth, or links
# to them. Each is split as under its own config.
data:
  datasets:
    n400: n400
    libribrain: libribrain
    huth: huth
  max_words: 250
  preprocessing:
    reference: average
    notch: null  # mains differ between the sets, and the low-pass removes both
    sfreq: 125
