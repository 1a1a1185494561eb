# Each subject with all others, alone on four times the schedule, and fine-tuned from the others
# with the Conformer frozen (Table 1).
package: brain2text
scores: [test/wer, test/cer, test/cer/llm, test/wer/llm]
settings: {config: [paper, end-to-end, spanishbcbl-meg]}
vary:
  subject: [S1, S2, S3, S4, S5, S6, S7, S8, S9, S11, S12, S15, S16, S17, S19, S20, S22, S24, S25]
rows:
  joint: {}
  alone@$subject:
    data.subjects: [$subject]
    model.llm: {align_from: 600, read_from: 900}
    trainer.max_epochs: 1100
  left-out@$subject: {data.test_subjects: [$subject]}
  tuned@$subject: {from: left-out@$subject, data.subjects: [$subject], model.freeze_context: true}
small:
  vary: {subject: ["01", "02"]}
  settings:
    config: [demo, experiments/grids/small/brain2text.yaml]
    model.llm: {name: $tiny, align_from: 0, read_from: 0}
    trainer.max_epochs: 1
    data.simulation.n_sentences: 40  # enough for the hash to split them alike in every row
