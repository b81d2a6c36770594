# FedDyn (Acar et al., 2021).
means: [training.dynamic]
training: {dynamic: 0.1, control: 0}
server: {weighting: equal}
