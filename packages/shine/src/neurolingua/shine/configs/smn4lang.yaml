# 12 listeners, 204 gradiometers. Stories are held out.
data:
  reader: smn4lang
  preprocessing:
    channels: grad
