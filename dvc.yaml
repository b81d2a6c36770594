# The demo. Run folders persist, so that a killed stage resumes. When a stage's settings, data or
# code change, --set-aside moves its old run to runs/earlier/ and starts anew.
# They hold captions, so `dvc push` leaves them here. It sends results/, which has copies to share.
stages:
  prepare:
    cmd: fedfill demo-data data/demo
    deps:
      - fedfill/data
      - fedfill/settings/presets/tasks/demo.yaml
      - fedfill/settings/schema.py
      - fedfill_cli/init.py
    outs: [data/demo]

  train-fedavg:
    cmd: fedfill run --preset fedavg --params params.yaml --set-aside --out runs/fedavg
    deps: &baseline-deps
      - ${data.train}
      - ${data.test}
      - fedfill/data
      - fedfill/federation
      - fedfill/hardware.py
      - fedfill/methods/export.py
      - fedfill/methods/fedavg.py
      - fedfill/methods/global_state.py
      - fedfill/methods/memory.py
      - fedfill/methods/registry.py
      - fedfill/methods/screening.py
      - fedfill/methods/stacking.py
      - fedfill/methods/validation.py
      - fedfill/pool
      - fedfill/privacy
      - fedfill/seeds.py
      - fedfill/settings
      - fedfill/storage
      - fedfill/training
      - flows
      - tasks
    params: [seed, rounds, threads, device, data, clients, model, training, server, privacy, stopping,
      sharing]
    outs:
      - runs/fedavg: {persist: true, push: false, desc: Plain federated averaging}

  train-tuned:
    cmd: fedfill run --preset tuned --params params.yaml --set-aside --out runs/tuned
    deps: *baseline-deps
    params: [seed, rounds, threads, device, data, clients, model, training, server, privacy, stopping,
      sharing, tuning, recipes.tuned]
    outs:
      - runs/tuned: {persist: true, push: false, desc: The strongest baseline without synthetic data}

  train-flick:
    cmd: fedfill run --preset flick --params params.yaml --set-aside --out runs/flick
    deps: &generating-deps
      - ${data.train}
      - ${data.test}
      - fedfill/data
      - fedfill/federation
      - fedfill/hardware.py
      - fedfill/methods
      - fedfill/pocket_models/captioner
      - fedfill/pocket_models/diffusion
      - fedfill/pool
      - fedfill/privacy
      - fedfill/seeds.py
      - fedfill/settings
      - fedfill/storage
      - fedfill/synthesis
      - fedfill/training
      - flows
      - tasks
    params: [seed, rounds, threads, device, data, clients, model, training, server, privacy, stopping,
      sharing, flick, captioner, captions, prompts, embedder, generator, budget]
    outs:
      - runs/flick: {persist: true, push: false, desc: "Flick, with its pool of synthetic images"}

  train-best:
    cmd: fedfill run --preset best --params params.yaml --set-aside --out runs/best
    deps: *generating-deps
    params: [seed, rounds, threads, device, data, clients, model, training, server, privacy, stopping,
      sharing, tuning, recipes.tuned, recipes.best, warm_start, captioner, captions, prompts, generator, budget]
    outs:
      - runs/best: {persist: true, push: false, desc: "Tuned, with a warm start and rehearsals"}

  report:
    cmd: fedfill report runs/best --baseline runs/fedavg --baseline runs/tuned --baseline runs/flick
      --out results
    deps: [runs/fedavg, runs/tuned, runs/flick, runs/best, fedfill/curation, fedfill/report]
    outs: [results]

metrics:
  - results/metrics.json

plots:
  - accuracy:
      x: round
      y:
        results/accuracy.csv: [fedavg, tuned, flick, best]
      y_label: test accuracy
