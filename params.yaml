# The search's settings. null leaves one to the method. Beside it stands the value that `racing` then runs with.
# Any key of docs/settings.md can be added here, or with `dvc exp run -S +key=value`.
task: quadruped/walk  # `rewardsmith tasks` lists the names. Or a file, such as tasks/mountain_car.py
method: racing  # `rewardsmith methods` lists the names
seed: 0
workers: null  # one per core

search:
  rounds: null  # up to 3: it stops once a reward solves the task. A number here runs that many
  candidates: null  # 6 per round
  start_from: null  # none. Your own rewards, such as [my_reward.py]
  guidance: null  # none. Advice to the model by round, such as {"3": Keep the gripper shut.}

model:
  name: null  # none: a grammar writes the rewards
  base_url: null  # OpenAI. Or any compatible server; the key comes from OPENAI_API_KEY

judge:
  name: null  # none

caps:
  model_calls: null  # no limit
  env_steps: null  # no limit

train:
  learner: null  # auto: SAC for bounded continuous actions, else PPO
  max_steps: null  # 120000, or 300000 with requirements. Training stops once the policy passes
  steps: null  # 50000 with neither a success test nor requirements. A number here replaces max_steps
  options:
    learning_rate: null  # chosen for the task and learner, like the next two
    gamma: null
    action_repeat: null

evaluate:
  success_at: null  # the task's own rule. Or any, last or share
  episodes: null  # 10 for each candidate

report:
  confirm_seeds: null  # 6 retrainings of the winner
  episodes: null  # 20 for each retraining
  baselines: null  # true: also train on the environment's own reward, and on a sparse one
  audit: true
  video: true
