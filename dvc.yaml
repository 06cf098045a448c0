# generate -> verify -> train -> evaluate -> select, round after round, then report.
# Settings are in params.yaml. Rounds past search.rounds do nothing.
vars:
  # DVC has no loops, so each round names the one before. `rewardsmith init . --rounds N` rewrites these two.
  - rounds_held: 5
  - previous: {"1": 0, "2": 1, "3": 2, "4": 3, "5": 4}

stages:
  configure:
    cmd: python stages/configure.py ${rounds_held}
    deps: [stages/configure.py]
    params:
      - params.yaml:
    always_changed: true  # It checks what DVC cannot: variables, packages and the files that the task opens.
    outs:
      - outputs/settings: {persist: true}
      - outputs/rounds/0/select: {persist: true}

  generate:
    foreach: ${previous}
    do:
      cmd: sh stages/idle.sh generate ${key} || python stages/generate.py ${key}
      deps:
        - stages/generate.py
        - outputs/settings/${key}/generate.json
        - outputs/settings/caps.json
        - outputs/rounds/${item}/select/record.json
      outs:
        - outputs/rounds/${key}/generate

  verify:
    foreach: ${previous}
    do:
      cmd: sh stages/idle.sh verify ${key} || python stages/verify.py ${key}
      deps:
        - stages/verify.py
        - outputs/settings/${key}/verify.json
        - outputs/settings/caps.json
        - outputs/rounds/${item}/select/record.json
        - outputs/rounds/${key}/generate/record.json
      outs:
        - outputs/rounds/${key}/verify

  train:
    foreach: ${previous}
    do:
      cmd: sh stages/idle.sh train ${key} || python stages/train.py ${key}
      deps:
        - stages/train.py
        - outputs/settings/${key}/train.json
        - outputs/settings/caps.json
        - outputs/rounds/${item}/select/record.json
        - outputs/rounds/${key}/generate/record.json
        - outputs/rounds/${key}/verify/record.json
      outs:
        - outputs/rounds/${key}/train

  evaluate:
    foreach: ${previous}
    do:
      cmd: sh stages/idle.sh evaluate ${key} || python stages/evaluate.py ${key}
      deps:
        - stages/evaluate.py
        - outputs/settings/${key}/evaluate.json
        - outputs/settings/caps.json
        - outputs/rounds/${item}/select/record.json
        - outputs/rounds/${key}/generate/record.json
        - outputs/rounds/${key}/verify/record.json
        - outputs/rounds/${key}/train/record.json
      outs:
        - outputs/rounds/${key}/evaluate

  select:
    foreach: ${previous}
    do:
      cmd: sh stages/idle.sh select ${key} || python stages/select.py ${key}
      deps:
        - stages/select.py
        - outputs/settings/${key}/select.json
        - outputs/rounds/${item}/select/record.json
        - outputs/rounds/${key}/generate/record.json
        - outputs/rounds/${key}/verify/record.json
        - outputs/rounds/${key}/train/record.json
        - outputs/rounds/${key}/evaluate/record.json
      outs:
        - outputs/rounds/${key}/select

  report:
    cmd: python stages/report.py
    deps:
      - stages/report.py
      - outputs/settings/report.json
      - outputs/rounds
    outs:
      # They persist, so that a run that fails keeps the last results, and an edited reward is not deleted.
      - reports/index.html: {persist: true}
      - reports/summary.json: {persist: true}
      - reports/winner: {persist: true}
      - reports/curves.csv: {persist: true}
      - outputs/inputs.json: {persist: true}
    metrics:
      - reports/metrics.json: {persist: true}

plots:
  - learning:
      x: env_steps
      y:
        reports/curves.csv: [winner, reference, sparse]
      title: Task score while retraining on fresh seeds
