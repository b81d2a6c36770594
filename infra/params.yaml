# The Compose stack's settings. What is not set here has its default: DINOv2 and Stable
# Diffusion 1.5. Replace the classes with yours.
recipe: best
rounds: 10  # for each scheduled run
data:
  classes: {cat: null, dog: null}
clients:
  per_round: 4
sites:
  exchange: s3://fedfill/exchange
prompts:
  base_url: https://api.openai.com/v1
  model: gpt-6-luna
generator:
  queue: s3://fedfill/workers
  timeout: 600
budget:
  max_images: 2500
  max_tokens: 500000
