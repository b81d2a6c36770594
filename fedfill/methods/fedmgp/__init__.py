"""FedMGP ("Personalized Federated Learning with Multi-Group Text-Visual Prompts").

`rules` holds the mathematics, `client` and `steps` the two sides of a round, and `export` the final
models and their scores. docs/fedmgp.md says where this departs from the paper and its code.
"""
