"""Flick ("Empowering Federated Learning with Commonsense Knowledge").

`rules` and `fine_tuning` hold the mathematics, `steps` applies them to a round, and `records`
is what they leave behind. docs/flick.md says where this departs from the paper.
"""
