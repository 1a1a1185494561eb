# Most words occur once per listener, so words are held out, with the sentence frames they share.
data:
  reader: n400
  split: word
  preprocessing:
    reference: average
    notch: 60
