# FedTextGrad: clients improve a system prompt by written criticism, and the server merges theirs.
method: fedtextgrad
data: {kind: text}
