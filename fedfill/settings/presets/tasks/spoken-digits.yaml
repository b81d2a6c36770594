# The benchmark: short words recorded at 8 kHz, of which each speaker keeps only three.
builds_on: speech
recipe: best
clients: {classes_kept: 3}
audio: {seconds: 0.8, top_frequency: 4000, trim_decibels: 30}
recipes:
  frozen: &whole  # Whisper does better with some silence after a word
    audio: {seconds: 2, top_frequency: 8000, trim_decibels: null}
  best: *whole
