# `best` on real samples alone: the baseline by which to judge its synthetic data.
builds_on: best
warm_start:
  images: 0
