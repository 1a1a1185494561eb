# 25 listeners, the 57 electrodes that all days share. Stories are held out.
data:
  reader: pkueeg
