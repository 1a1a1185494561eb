# The official validation and test sessions are held out, if the download has them.
data:
  reader: libribrain
  max_words: 250
  preprocessing:
    notch: null  # the files are cleaned already
    sfreq: 125
