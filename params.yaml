# The search's settings. null inherits from the method, then from the defaults.
# `rewardsmith tasks` and `rewardsmith methods` list the names.
task: metaworld/window-open  # or a task file, such as tasks/mountain_car.py
method: eureka
seed: 0
workers: null

search:
  rounds: null  # 3
  candidates: null  # 6
  schedule: null
  budget: null
  start_from: null  # such as [my_reward.py]
  guidance: null  # such as {"3": Keep the gripper shut.}

model:
  name: null  # unset: no language model, the grammar proposes
  base_url: null  # any OpenAI-compatible server; the key comes from OPENAI_API_KEY
  temperature: null
  max_tokens: null
  max_tokens_name: null
  send_seed: null

train:
  learner: null
  steps: null  # 50000
  profile: null
  checkpoint: null
  warm_start: null
  probe_share: null
  gate_share: null

report:
  confirm_seeds: null
  episodes: null
  baselines: null
  video: null

judge:
  name: null
  base_url: null
  temperature: null
  max_tokens: null
  max_tokens_name: null
  send_seed: null
  rollouts: null
  frames: null
  frame_px: null
  states: null
  scale: null
  repeats: null

generate:
  proposer: null
  context: null
  history: null
  design_thought: null
  examples: null
  observation: null
  splice_share: null

verify:
  repair: null
  attempts: null
  timeout_s: null
  memory_mb: null
  checks: null
  screen: null
  threshold: null
  keep_share: null
  refit: null

evaluate:
  fitness: null
  ranking: null
  episodes: null

feedback:
  components: null
  trajectories: null
  subtasks: null
  review: null
  diagnosis: null
  summarise: null

select:
  strategy: null
  keep_incumbent: null
  final: null
  islands: null
  crossover: null
  horizon: null

requests:
  parallel: null
  timeout_s: null
  retries: null
  folder: null
