# Spoken words, with a client for each speaker. Set data.train to your clips.
recipe: best
rounds: 30
data:
  kind: audio
  train: demo:speech
  validation_fraction: 0.2
clients: {per_round: 6, partition: natural}
model: {name: small-audio}
prompts: {writer: template, template: "{subject}"}
generator: {backend: piper}
flick: {retrieve: false}  # all prompts of a class are the same word
# What follows was chosen for `spoken-digits`, without test data; see docs/results.md.
audio: {mels: 40, window: 512}
training: {epochs: 2, batch_size: 8, learning_rate: 0.1, momentum: 0}
warm_start:
  images: 450
  steps: 400
  batch_size: 32
  learning_rate: 0.003
  augmentation: &varied {chance: 1, shift: 0.1, tempo: 0.25, formant: 0.12, hiss: 0.45, masking: 0.2}
recipes:
  tuned:
    training: {learning_rate: 0.15, decay_rounds: 30, weight_decay: 0.003, augmentation: *varied}
    server: {momentum: 0.6}
    tuning: {average_decay: 0.6}
  frozen: &whisper
    model: {name: openai/whisper-tiny}
    audio: {mels: 80, window: 400}
  best:
    <<: *whisper
    training: {epochs: 1, learning_rate: 0.01}
    warm_start: {images: 200, augmentation: *varied}
