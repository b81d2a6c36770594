# Real handwritten digits, with models small enough for a laptop's CPU.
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
# `tuning`, `flick`, `warm_start` and `recipes` were chosen on validation data; see docs/results.md.
tuning:
  group_norm: true
  prior_smoothing: 16.0
  average_decay: 0.5
flick:
  images_per_class: 15
  accuracy_threshold: 0.95
  retrieval_threshold: 1.0  # the demo's prompts are so alike that any less reuses too much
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
privacy:
  styles: colours
fedmgp:
  model: pocket:clip
warm_start:
  images: 3000
  prompts_per_class: 12
  steps: 2000
  learning_rate: 0.01
recipes:
  tuned:
    training:
      batch_size: 8
      learning_rate: 0.025
      decay_rounds: 20
      final_share: 0.3
      weight_decay: 0.002
      label_smoothing: 0.1
      proximal: 0.1
      control: 1
      augmentation: {chance: 0.25, recolour: 0.1}
    server: {learning_rate: 1.4, momentum: 0.3}
  fedmgp:
    rounds: 40
    clients: {count: 5, per_round: 5, classes_each: 1, within_domains: false}
    training:
      epochs: 1
      batch_size: 256  # one step a round, so that clients of one digit do not drift apart
      learning_rate: 0.2
      momentum: 0
      weight_decay: 0
      label_smoothing: 0.02
      augmentation: {chance: 0, flip: 0}
    # Visual prompts cost the pocket CLIP more on novel classes than they gain; see docs/results.md.
    fedmgp:
      modalities: text
      length: 16
      shared: 3
      selection: fixed
      novel_classes: true
      shots: 256
      visual_rate: 0.1
  promptfl:
    training: {batch_size: 32, learning_rate: 0.1, momentum: 0.9, label_smoothing: 0}
  frozen:
    model: {name: facebook/dinov2-small, image_size: 168}
  best:
    model: {name: small-cnn, image_size: 32}
    warm_start:
      augmentation: {shift: 0.03, elastic: 0.06, recolour: 0.3}
    rehearsal: {learning_rate: 0.005, final_share: 0.3, fade_rounds: 20}
