# SparrKULee's BDF files as they were recorded. BioSemi stores them without a reference.
data:
  reader: sparrkulee-raw
  preprocessing:
    reference: average
