# PromptFL: one text prompt, averaged over all clients.
builds_on: fedmgp
fedmgp: {groups: 1, shared: 1, selection: all, modalities: text, diversity: 0}
