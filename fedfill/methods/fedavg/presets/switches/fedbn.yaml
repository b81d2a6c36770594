# FedBN (Li et al., 2021).
training: {own_layers: norm}
