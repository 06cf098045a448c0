"""SBX's and Stable-Baselines3's SAC on a task's own environment, as a skilled user would set them up.

`time_to_policy.py` uses it. With our settings, a peer also gets our repeated actions, short episodes, differences
between positions, and standardised observations and rewards. The reward is called once for a batch, in its process.
"""

from importlib import import_module
from types import SimpleNamespace

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from rewardsmith.tasks.loading.catalog import load_task


class Copies:
    """Several of a task's Gymnasium environments, with the fields of their latest step."""

    def __init__(self, task, count):
        self.task, self.envs = task, [task.make_env() for _ in range(count)]
        self.action_space = self.envs[0].action_space

    def reset(self, copies, seeds):
        return np.array([self.envs[copy].reset(seed=seed)[0] for copy, seed in zip(copies, seeds, strict=True)])

    def step(self, actions, names):
        obs, _, terminated, _, infos = zip(*(e.step(a) for e, a in zip(self.envs, actions, strict=True)), strict=True)
        sources = list(zip(obs, infos, self.envs, strict=True))
        fields = {name: np.array([self.task.fields[name].read(*each) for each in sources]) for name in names}
        return np.array(obs), np.array(terminated), fields


class Batched:
    """The same, for the quadruped's vector environment."""

    def __init__(self, task, count):
        self.env = task.vector_env(count, **task.env_kwargs)
        self.action_space = self.env.single_action_space

    def reset(self, copies, seeds):
        by_copy, everyone = dict(zip(copies, seeds, strict=True)), range(self.env.num_envs)
        mask = np.isin(everyone, copies)
        return self.env.reset(seed=list(map(by_copy.get, everyone)), options={"reset_mask": mask})[0][copies]

    def step(self, actions, names):
        obs, _, terminated, _, info = self.env.step(actions)
        return obs, terminated, {name: info[name] for name in names}


class Rewarded(VecEnv):
    """Pays `code`'s reward. Only tasks that never terminate may repeat actions."""

    def __init__(self, info, code, seed, options):
        task, self.options, namespace = load_task(info.ref.name), options, {}
        exec(code, namespace)
        self.reward, self.names = namespace["reward"], [name for name in task.fields if f".{name}" in code]
        self.sims = (Batched if task.is_batched else Copies)(task, options["num_envs"])
        self.rng, self.limit = np.random.default_rng(seed), options["episode_steps"] or info.episode_steps
        self.lengths, self.sim_steps = np.zeros(options["num_envs"], int), 0
        shape = self.seen(np.zeros((1, info.observation_size))).shape[1:]
        super().__init__(options["num_envs"], gymnasium.spaces.Box(-np.inf, np.inf, shape), self.sims.action_space)

    def seen(self, obs):
        if self.options["differences"]:  # Meta-World's: from the fingertips to the object, and on to the goal.
            gaps = np.hstack([obs[:, 4:7] - obs[:, :3] + [0, 0, 0.045], obs[:, 36:] - obs[:, 4:7]])
            obs = np.hstack([obs, gaps, np.tanh(gaps / self.options["difference_unit"])])
        return obs.astype(np.float32)

    def _restart(self, copies):
        self.lengths[copies] = 0
        return self.seen(self.sims.reset(copies, self.rng.integers(2**30, size=len(copies)).tolist()))

    def reset(self):
        return self._restart(list(range(self.num_envs)))

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        total, repeat = 0.0, self.options["action_repeat"]
        for _ in range(repeat):
            obs, terminated, fields = self.sims.step(self.actions, self.names)
            total += sum(self.reward(None, self.actions, SimpleNamespace(**fields)).values())
        self.lengths += repeat
        self.sim_steps += repeat * self.num_envs
        obs, ended, infos = self.seen(obs), terminated | (self.lengths >= self.limit), [{} for _ in obs]
        if copies := np.flatnonzero(ended).tolist():
            for copy in copies:
                infos[copy] = {"terminal_observation": obs[copy].copy(), "TimeLimit.truncated": not terminated[copy]}
            obs[copies] = self._restart(copies)
        return obs, total / repeat, ended, infos

    def get_attr(self, *_):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


class Peer:
    """`name` is `sbx`, `sb3` or `sbx-defaults`. `options` are our SAC's for the task."""

    def __init__(self, name, info, job, options):
        library, tuned = import_module("stable_baselines3" if name == "sb3" else "sbx"), name != "sbx-defaults"
        if not tuned:
            options = {"num_envs": 1, "action_repeat": 1, "episode_steps": None, "differences": ()}
        self.env, self.action_repeat = Rewarded(info, job.reward, job.seed, options), options["action_repeat"]
        self.normalised = VecNormalize(self.env, norm_obs=tuned, norm_reward=tuned, gamma=options.get("gamma", 0.99))
        settings = _settings(name, options, info.action.size) if tuned else {}
        self.model = library.SAC("MlpPolicy", self.normalised, seed=job.seed, device="cpu", **settings)

    def train(self, until, out_of_time):
        """Gives the simulator steps so far."""
        while self.env.sim_steps < until and not out_of_time():
            left = (until - self.env.sim_steps) / self.action_repeat
            self.model.learn(min(512, int(np.ceil(left))), reset_num_timesteps=not self.env.sim_steps)
        return self.env.sim_steps

    def act(self, obs):
        return self.model.predict(self.normalised.normalize_obs(self.env.seen(obs)), deterministic=True)[0]


def _settings(name, options, action_size):
    same = ("learning_rate", "batch_size", "tau", "gamma", "n_steps", "learning_starts")
    settings = {key: options[key] for key in same} | {
        "train_freq": options["rollout"] // options["num_envs"],
        "gradient_steps": round(options["rollout"] * options["updates_per_decision"]),
        "buffer_size": options["buffer_size"] or 1_000_000,
        "ent_coef": f"auto_{options['alpha']}",
        "target_entropy": options["target_entropy"] * action_size,
        "policy_kwargs": {"net_arch": list(options["hidden"]), "n_critics": options["critics"]},
    }
    if name == "sbx":  # Stable-Baselines3 has neither.
        settings["policy_delay"] = options["policy_frequency"]
        settings["policy_kwargs"]["layer_norm"] = options["layer_norm"]
    return settings
