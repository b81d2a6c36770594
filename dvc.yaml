# The demo. Run folders persist, so that a killed stage resumes. When a stage's settings or
# code change, --set-aside moves its old run to runs/earlier/ and starts anew.
# They hold captions, so `dvc push` leaves them here. It sends results/, which has copies to share,
# and model/, which holds no site's counts.
stages:
  prepare:
    cmd: fedfill demo-data data/demo
    deps: [fedfill/data, fedfill/modalities, fedfill/settings, fedfill_cli/demo_data.py]
    outs: [data/demo]

  train-fedavg:
    cmd: fedfill run --preset fedavg --params params.yaml --set-aside --out runs/fedavg
    deps: &training
      - ${data.train}
      - ${data.test}
      - fedfill/base
      - fedfill/data
      - fedfill/engine
      - fedfill/methods
      - fedfill/modalities
      - fedfill/pocket_models
      - fedfill/runs
      - fedfill/secure
      - fedfill/settings
      - fedfill/storage
      - fedfill/synthesis
      - fedfill/training
      - flows
      - tasks
    params: [seed, rounds, threads, device, data, clients, sites, audio, model, training, server,
      tuning, privacy, secure, stopping, promotion, sharing, speed, frozen, hpfl, recipes.fedavg]
    outs:
      - runs/fedavg: {persist: true, push: false}

  train-tuned:
    cmd: fedfill run --preset tuned --params params.yaml --set-aside --out runs/tuned
    deps: *training
    params: [seed, rounds, threads, device, data, clients, sites, audio, model, training, server,
      tuning, privacy, secure, stopping, promotion, sharing, speed, frozen, hpfl, recipes.tuned]
    outs:
      - runs/tuned: {persist: true, push: false}

  train-flick:
    cmd: fedfill run --preset flick --params params.yaml --set-aside --out runs/flick
    deps: *training
    params: [seed, rounds, threads, device, data, clients, sites, audio, model, training, server,
      tuning, captioner, captions, prompts, embedder, generator, speech, privacy, secure, budget,
      stopping, promotion, scorer, sharing, speed, flick, frozen, warm_start, hpfl,
      rehearsal, recipes.flick]
    outs:
      - runs/flick: {persist: true, push: false}

  train-best:
    cmd: fedfill run --preset best --params params.yaml --set-aside --out runs/best
    deps: *training
    params: [seed, rounds, threads, device, data, clients, sites, audio, model, training, server,
      tuning, captioner, captions, prompts, generator, speech, privacy, secure, budget, stopping,
      promotion, scorer, sharing, speed, frozen, warm_start, hpfl, rehearsal, recipes.tuned,
      recipes.best]
    outs:
      - runs/best: {persist: true, push: false}

  train-local:
    cmd: fedfill run --preset local --params params.yaml --set-aside --out runs/local
    deps: *training
    params: [seed, rounds, threads, device, data, clients, sites, audio, model, training, server,
      tuning, privacy, secure, stopping, promotion, sharing, speed, frozen, hpfl, recipes.tuned,
      recipes.local]
    outs:
      - runs/local: {persist: true, push: false}

  model:
    cmd: fedfill copy-model runs/best --out model
    deps: [runs/best/model, fedfill/apps/inference]
    outs: [model]

  report:
    cmd: fedfill report runs/best --out results
      --baseline runs/fedavg
      --baseline runs/tuned
      --baseline runs/flick
      --baseline runs/local
    deps: [runs/fedavg, runs/tuned, runs/flick, runs/best, runs/local, fedfill/apps,
      fedfill/report]
    outs: [results]

artifacts:
  model:
    path: model
    type: model
    desc: The classifier with its card. `dvc pull model` fetches it alone.

metrics:
  - results/metrics.json
  - runs/best/live/metrics.json  # this and rounds.csv grow while it trains

plots:
  - accuracy:
      x: round
      y:
        results/accuracy.csv: [fedavg, tuned, flick, best]
      y_label: test accuracy
  - live:
      x: round
      y:
        runs/best/live/rounds.csv: accuracy
