# Your own images. Set data.train to your folder. `frozen` and `best` bring their own backbone and
# run on a CPU; the other recipes have the models of the Flick paper.
recipe: best
rounds: 50
data:
  train: data/train
model:
  name: resnet18.a1_in1k
  image_size: 224
captioner:
  model: Salesforce/blip-image-captioning-large
prompts:
  writer: transformers
  model: HuggingFaceTB/SmolLM2-360M-Instruct
generator:
  model: stable-diffusion-v1-5/stable-diffusion-v1-5
  steps: 30
  guidance: 7.5
fedmgp:
  model: google/siglip-base-patch16-224
recipes:
  tuned:
    training:
      augmentation: {flip: 0.0}
  best:
    generator: {model: null}  # name one where there is a GPU, or give a gallery
    training: {epochs: 1, batch_size: 32, learning_rate: 0.01}
    warm_start:
      augmentation: {flip: 0.0}
