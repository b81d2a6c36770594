# FedNAR (Li et al., 2023).
means: [training.clip_decay]
training: {clip_norm: 10, clip_decay: true, weight_decay: 0.01, weight_decay_factor: 0.998}
