# The upper bound: all the clients' images in one place.
builds_on: tuned
clients:
  pooled: true
training:
  control: 0
  proximal: 0
  freeze_norm_after: null
server: {learning_rate: 1, momentum: 0}
