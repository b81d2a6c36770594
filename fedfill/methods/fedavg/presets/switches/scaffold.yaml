# SCAFFOLD (Karimireddy et al., 2020).
means: [training.control]
training: {control: 1, dynamic: 0}
