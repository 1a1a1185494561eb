# Continuous language: the signal is the sum of the responses to all words.
data:
  continuous: true
