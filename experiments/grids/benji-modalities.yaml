# Each modality alone and with the others. A row's tests pair the subjects that it shares with all.
package: benji
seeds: [0, 1, 2]
scores: [test/rank_accuracy, test/top1/eeg, test/top1/meg, test/top1/fmri]
settings: {config: all}
rows:
  all: {}
  paper: {config: paper}
  eeg: {data.datasets: "{n400: n400}"}
  meg: {data.datasets: "{libribrain: libribrain}"}
  fmri: {data.datasets: "{huth: huth}"}
  eeg+meg: {data.datasets: "{n400: n400, libribrain: libribrain}"}
small:
  seeds: [0]
  settings: {config: [demo, experiments/grids/small/benji.yaml], data.datasets: null}
  vary: {one: [eeg, meg, fmri]}
  rows:
    all: {}
    paper: {config: paper}
    $one: {data.simulation.modalities: $one}
    eeg+meg: {data.simulation.modalities: "eeg,meg"}
