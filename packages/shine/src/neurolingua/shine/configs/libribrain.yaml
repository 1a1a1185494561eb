# One listener, 204 gradiometers. The official sessions validate and test.
data:
  reader: libribrain
  preprocessing:
    channels: grad
