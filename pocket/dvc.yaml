# A DVC project of its own, so that the demo's `dvc repro` never retrains these models.
stages:
  thin-glyphs:
    cmd: python -m recipe.glyphs
    deps: [recipe/glyphs.py]
    params: [fonts]
    outs: [build/glyphs.safetensors]

  render-corpus:
    cmd: python -m recipe.corpus
    deps: [recipe/corpus.py, recipe/styles.py, build/glyphs.safetensors]
    params: [seed, corpus]
    outs: [build/corpus.safetensors]

  train-text-encoder:
    cmd: python -m recipe.text_encoder
    deps: [recipe/text_encoder.py, recipe/fit.py, recipe/styles.py, recipe/wording.py]
    params: [seed, text_encoder]
    outs: [build/text_encoder]

  train-autoencoder:
    cmd: python -m recipe.autoencoder
    deps: [recipe/autoencoder.py, recipe/fit.py, build/corpus.safetensors]
    params: [seed, autoencoder]
    outs: [build/autoencoder]

  train-diffusion:
    cmd: python -m recipe.diffusion
    deps: [recipe/diffusion.py, recipe/fit.py, recipe/wording.py, build/corpus.safetensors,
      build/autoencoder, build/text_encoder]
    params: [seed, unet]
    outs: [build/diffusion]

  train-captioner:
    cmd: python -m recipe.captioner
    deps: [recipe/captioner.py, recipe/fit.py, recipe/vision.py, recipe/wording.py,
      build/corpus.safetensors]
    params: [seed, captioner]
    outs: [build/captioner]

  train-clip:
    cmd: python -m recipe.clip
    deps: [recipe/clip.py, recipe/fit.py, recipe/vision.py, recipe/wording.py,
      build/corpus.safetensors, build/text_encoder]
    params: [seed, clip]
    outs: [build/clip]

  measure:
    cmd: python -m recipe.measure
    deps: [recipe/measure.py, build/captioner, build/clip, build/diffusion]
    metrics: [{quality.json: {cache: false}}]

  ship:
    cmd: cp -R build/captioner build/clip build/diffusion ../fedfill/pocket_models/
    deps: [build/captioner, build/clip, build/diffusion, quality.json]
