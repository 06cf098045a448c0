# The search's settings. null inherits from the method, then from the default shown beside it.
# `rewardsmith tasks` and `rewardsmith methods` list the names.
task: metaworld/pick-place  # or a task file, such as tasks/mountain_car.py
method: racing
seed: 0
workers: null
cluster: null
suite_python: null

search:
  rounds: null  # 3
  stop_when_solved: null  # false
  candidates: null  # 6
  schedule: null  # constant
  budget: null  # laptop
  constants: null  # laptop
  first_round: null
  restart_every: null
  start_from: null  # such as [my_reward.py]
  after: null
  guidance: null  # such as {"3": Keep the gripper shut.}

model:
  name: null  # unset: no language model, the grammar proposes
  command: null
  base_url: null  # any OpenAI-compatible server; the key comes from OPENAI_API_KEY
  temperature: null
  max_tokens: null
  max_tokens_name: null  # auto
  send_seed: null  # false
  options:  # add any other
    reasoning_effort: null
  ask_again: null  # 0

judge:
  name: null
  command: null
  base_url: null
  temperature: null
  max_tokens: null
  max_tokens_name: null  # auto
  send_seed: null  # false
  options:  # add any other
    reasoning_effort: null
  ask_again: null  # 0
  rollouts: null  # 2
  frames: null  # 8
  frame_px: null  # 256
  states: null  # false
  components: null  # false
  scale: null  # three_point
  repeats: null  # 1

requests:
  parallel: null  # 8
  timeout_s: null  # 600.0
  retries: null  # 4
  folder: null  # exchange

caps:
  model_calls: null
  tokens: null
  usd: null
  env_steps: null
  model_prompt_price: null
  model_reply_price: null
  judge_prompt_price: null
  judge_reply_price: null

generate:
  proposer: null  # auto
  context: null  # fields
  history: null  # 1
  design_thought: null  # false
  redescribe: null  # false
  reflection: null  # false
  safety: null  # false
  reward_api: null  # false
  examples: null  # 0
  observation: null  # false
  tune_weights: null  # false
  splice_share: null  # 0.0

verify:
  repair: null  # none
  attempts: null  # 2
  timeout_s: null  # 5.0
  memory_mb: null  # 1024
  checks: null
  screen: null  # none
  threshold: null  # 0.8
  keep_share: null  # 0.5
  refit: null  # false

train:
  learner: null  # auto
  options:  # add any other
    learning_rate: null
    gamma: null
    action_repeat: null
  planner: null  # single
  steps: null  # 50000
  max_steps: null
  profile: null  # quick
  checkpoint: null  # last
  seeds: null  # 1
  warm_start: null  # false
  combine: null  # sum
  probe_share: null  # 1.0
  gate_share: null  # 1.0

evaluate:
  fitness: null  # task_peak
  over_seeds: null  # mean
  ranking: null  # bradley_terry
  success_at: null  # task
  episodes: null  # 10

feedback:
  components: null  # true
  trajectories: null  # false
  subtasks: null  # false
  review: null  # false
  diagnosis: null  # none
  audit: null  # false
  findings: null  # false
  summarise: null  # false

select:
  strategy: null  # greedy
  keep_incumbent: null  # false
  final: null  # best
  islands: null  # 2
  crossover: null  # 0.5
  horizon: null  # 18

report:
  confirm_seeds: null  # 6
  episodes: null  # 20
  baselines: null  # true
  profile: null  # same
  steps: null
  audit: null  # true
  video: null  # true
  randomisations: null  # 0
