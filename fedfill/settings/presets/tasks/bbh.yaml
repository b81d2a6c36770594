# The benchmark, which trains on a fifth of its questions. Set data.train to a BIG-Bench Hard task.
builds_on: questions
recipe: fedtextgrad
data: {test_fraction: 0.4, validation_fraction: 0.66}
