# FedAvgM (Hsu, Qi and Brown, 2019).
means: [server.optimiser, server.momentum]
server: {optimiser: sgd, learning_rate: 1, momentum: 0.9}
