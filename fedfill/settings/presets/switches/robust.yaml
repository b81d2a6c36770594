# For up to two hostile clients in a round of seven or more.
means: [server.rule, server.clip]
training: {control: 0, dynamic: 0}
server: {rule: krum, tolerate: 2, clip: median}
