# GPT-FL: a warm start on images drawn from class names, then whichever recipe came before it.
means: [warm_start.enabled]
warm_start:
  enabled: true
  guidance: [1, 2, 3, 4, 5]
