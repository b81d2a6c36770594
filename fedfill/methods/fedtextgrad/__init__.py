"""FedTextGrad ("Can Textual Gradient Work in Federated Learning?").

`tutor` holds the requests to the solver and the critic, `client` and `steps` the two sides of a
round. docs/fedtextgrad.md says where this departs from the paper and its code.
"""
