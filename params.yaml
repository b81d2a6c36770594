# Settings for `dvc repro` and `fedfill run`; `fedfill check` validates them.
# dvc.yaml picks the recipe of each stage, so leave `method` and each `enabled` out of this file.
seed: 0
rounds: 20
workers: 2
threads: null  # per client; null is half the cores
device: auto

data:
  train: data/demo/train.parquet
  test: data/demo/test.parquet
  classes:  # their order, and how prompts speak of them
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
  partition: classes  # iid, dirichlet, classes or natural
  alpha: 0.1
  classes_each: 2
  within_domains: true

model:
  name: small-cnn
  image_size: 32

training:
  epochs: 2
  batch_size: 32
  learning_rate: 0.01

server:
  optimiser: sgd
  learning_rate: 1.0

tuning:
  logit_adjustment: 1.0
  prior_smoothing: 16.0
  average_decay: 0.5
  group_norm: true

fedmgp:
  model: pocket:clip

flick:
  images_per_class: 15
  pool_per_class: 25
  accuracy_threshold: 0.95
  retrieval_threshold: 1.0

warm_start:
  images: 3000
  prompts_per_class: 12
  steps: 2000
  learning_rate: 0.01

captioner:
  model: pocket:captioner

captions:
  deny: []
  no_numbers: false
  no_names: false

prompts:
  writer: transformers
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  base_url: null
  template: a handwritten {subject}
  max_tokens: 24

embedder:
  model: sentence-transformers/all-MiniLM-L6-v2

generator:
  model: pocket:diffusion
  steps: 10
  guidance: 2.0
  batch_size: 50

privacy:
  captions_epsilon: null
  weights_epsilon: null
  styles: colours

budget:
  max_images: null
  max_tokens: null
  max_money: null
  max_seconds: null

stopping:
  patience: null

scorer:
  model: pocket:clip

history:
  keep_checkpoints: null

tracking:
  mlflow: null  # a server's address, for each round's metrics

sharing:  # what reports and pushes may hold
  captions: false  # and prompts written from them
  names: false  # paths, and the folders above the classes

# DVC can watch only a section that is here, so those with nothing set stay too.
sites: {}
audio: {}
secure: {}
promotion: {}
speed: {}
frozen: {}
hpfl: {}
speech: {}
rehearsal: {}

# For one recipe alone, and for those that build on it. These outrank the lines above.
recipes:
  fedavg: {}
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
      augmentation:
        chance: 0.25
        recolour: 0.1
    server:
      learning_rate: 1.4
      momentum: 0.3
  flick: {}
  best:
    model:
      name: small-cnn
      image_size: 32
    warm_start:
      augmentation:
        shift: 0.03
        elastic: 0.06
        recolour: 0.3
    rehearsal:
      learning_rate: 0.005
      final_share: 0.3
      fade_rounds: 20
  local: {}
  fedmgp:
    rounds: 40
    clients:
      count: 5
      per_round: 5
      classes_each: 1
      within_domains: false
    training:
      epochs: 1
      batch_size: 256
      learning_rate: 0.2
      momentum: 0
      weight_decay: 0
      label_smoothing: 0.02
      augmentation:
        chance: 0
        flip: 0
    fedmgp:
      modalities: text
      length: 16
      shared: 3
      selection: fixed
      novel_classes: true
      shots: 256
      visual_rate: 0.1
  promptfl:
    training:
      batch_size: 32
      learning_rate: 0.1
      momentum: 0.9
      label_smoothing: 0
  frozen:
    model:
      name: facebook/dinov2-small
      image_size: 168
