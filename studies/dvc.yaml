# Run one with `dvc repro studies/dvc.yaml:climb`. Plain `dvc repro` at the root runs none of them.
# Only the summary and the page are outputs. DVC leaves the searches beside them, so a killed study resumes.
stages:
  climb:
    wdir: ..
    cmd: python -m rewardsmith climb studies/climb.yaml --out runs/studies/climb
    deps: [studies/climb.yaml]
    outs:
      - runs/studies/climb/summary.json: {cache: false}
      - runs/studies/climb/index.html: {cache: false}

  compare:
    wdir: ..
    cmd: python -m rewardsmith compare studies/compare.yaml --out runs/studies/compare
    deps: [studies/compare.yaml]
    outs:
      - runs/studies/compare/summary.json: {cache: false}
      - runs/studies/compare/index.html: {cache: false}

  ablate:
    wdir: ..
    cmd: python -m rewardsmith ablate studies/ablate.yaml --out runs/studies/ablate
    deps: [studies/ablate.yaml]
    outs:
      - runs/studies/ablate/summary.json: {cache: false}
      - runs/studies/ablate/index.html: {cache: false}

  climb-limits:
    wdir: ..
    cmd: python -m rewardsmith climb studies/climb-limits.yaml --out runs/studies/climb-limits
    deps: [studies/climb-limits.yaml]
    outs:
      - runs/studies/climb-limits/summary.json: {cache: false}
      - runs/studies/climb-limits/index.html: {cache: false}

  ablate-limits:
    wdir: ..
    cmd: python -m rewardsmith ablate studies/ablate-limits.yaml --out runs/studies/ablate-limits
    deps: [studies/ablate-limits.yaml]
    outs:
      - runs/studies/ablate-limits/summary.json: {cache: false}
      - runs/studies/ablate-limits/index.html: {cache: false}
