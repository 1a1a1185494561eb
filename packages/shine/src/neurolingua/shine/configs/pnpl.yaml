# Speech detection on LibriBrain, from all 306 sensors and the words' times alone.
data:
  reader: libribrain
  targets: speech
  preprocessing:
    speech: false  # whole sessions, with the silence around each chapter
