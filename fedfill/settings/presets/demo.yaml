# Task: real handwritten digits, with models small enough for a laptop's CPU.
rounds: 20
data:
  train: demo:digits
  classes:
    zero: digit zero
    one: digit one
    two: digit two
    three: digit three
    four: digit four
    five: digit five
    six: digit six
    seven: digit seven
    eight: digit eight
    nine: digit nine
clients:
  count: 20
  per_round: 4
  partition: classes
  classes_each: 2
  within_domains: true
model:
  name: small-cnn
  image_size: 32
training:
  epochs: 2
  batch_size: 32
tuning:
  group_norm: true
captioner:
  model: pocket:captioner
prompts:
  writer: transformers
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  template: a handwritten {subject}
  max_tokens: 24
generator:
  model: pocket:diffusion
  steps: 10
  guidance: 2.0
  batch_size: 50
scorer:
  model: pocket:clip
