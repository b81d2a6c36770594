# Questions with answers. Set data.train to your own.
# The model and the limits suit a CPU. docs/fedtextgrad.md has those for a large model.
recipe: fedtextgrad
rounds: 3
data:
  kind: text
  train: demo:questions
  validation_fraction: 0.2
clients: {count: 3, per_round: 3, partition: iid}
prompts: {writer: transformers, model: HuggingFaceTB/SmolLM2-360M-Instruct, attempts: 2}
fedtextgrad:
  prompt: Answer the question in one short sentence.
  answer_tokens: 40
  critic_tokens: 48
  small_critic: true
