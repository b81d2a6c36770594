# Differential privacy for captions and for weights, each at an ε of 4.
means: [privacy.captions_epsilon, privacy.weights_epsilon]
privacy: {captions_epsilon: 4, weights_epsilon: 4}
training: {control: 0, dynamic: 0}
