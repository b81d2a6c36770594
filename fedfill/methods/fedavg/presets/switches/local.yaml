# The lower bound: each client trains alone, in the rounds in which it is drawn.
builds_on: tuned
tuning:
  logit_adjustment: 0
training:
  own_layers: all
  control: 0
  proximal: 0
  freeze_norm_after: null
server: {learning_rate: 1, momentum: 0}
