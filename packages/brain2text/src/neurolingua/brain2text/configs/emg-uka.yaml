# Facial EMG of read sentences. The electrodes move between sessions.
data:
  reader: emg-uka
  sessions_as_subjects: true
  preprocessing:
    notch: null
    highpass: null
    lowpass: null
    emg_features: true
    scaling: standard
