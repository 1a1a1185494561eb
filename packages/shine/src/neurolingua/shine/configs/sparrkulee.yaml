# 85 listeners, 64-channel EEG. Stories are held out.
data:
  reader: sparrkulee
  preprocessing:
    highpass: null  # the derivative is cleaned already
