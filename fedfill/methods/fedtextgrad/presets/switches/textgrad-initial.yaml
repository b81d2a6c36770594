# The first prompt, as it is.
builds_on: fedtextgrad
rounds: 1
fedtextgrad: {steps: 0, merge: summarise}
