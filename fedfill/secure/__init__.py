"""Secure aggregation, as in figure 4 of Bonawitz et al. (2017), with its signatures.

Each site hides its vector under a mask of its own, and under one for each partner, which cancel
in the sum. It shares the seeds of both kinds among its partners, who later open exactly one kind
for it: its own mask if its vector arrived, and otherwise those that no longer cancel.

`partner` is a site's side, and `unmasking` the coordinator's. Neither knows what is added up.
"""
