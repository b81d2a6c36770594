# FedProx (Li et al., 2020).
training: {proximal: 0.1}
