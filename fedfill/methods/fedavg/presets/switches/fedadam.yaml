# FedAdam (Reddi et al., 2021).
means: [server.optimiser]
server: {optimiser: adam, learning_rate: 0.01}
