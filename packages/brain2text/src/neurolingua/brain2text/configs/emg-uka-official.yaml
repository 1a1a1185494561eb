# After emg-uka: the corpus's own split, and its vocabulary of the 83 words in the test sentences.
data:
  reader: emg-uka-official
  val_fraction: 0.07
  vocabulary: [
    a, admits, against, agency, ambulance, an, and, apparently, appeals, are, attackers, avoided,
    by, care, caused, chasing, computers, constructive, convicted, criticism, devise, doing, even,
    execution, failure, florida, follows, forty, has, he, health, in, increasing, internet, into,
    is, knew, lodging, make, managers, many, more, mountain, murderer, must, not, of, old,
    outages, pentagon, policy, problems, remember, repeated, running, sabotage, say, solutions,
    state, states, story, stronger, succeeded, system, temporary, than, that, the, they, threat,
    to, tough, us, valuable, vengeance, welfare, were, what, will, with, workers, years, you
  ]
