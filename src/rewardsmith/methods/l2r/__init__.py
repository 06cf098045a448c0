"""Language to Rewards (google-deepmind/language_to_reward_2023).

Adds `generate.reward_api`, in which a model writes calls in place of code, and the learner `mpc`, which plans on the
MuJoCo model and learns nothing.
"""
