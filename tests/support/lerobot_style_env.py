"""A Gymnasium environment in LeRobot's convention, solved by lasting long enough on some seeds."""

import gymnasium
import numpy as np


class Lasting(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-9, 9, (4,))
    observation_space = gymnasium.spaces.Dict({
        "pixels": gymnasium.spaces.Box(0, 255, (112, 112, 3), np.uint8),
        "agent_pos": gymnasium.spaces.Box(-1, 1, (4,)),
    })  # fmt: skip

    def __init__(self, needs=3, key="is_success"):
        self.needs, self.key = needs, key

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.solvable = 0, seed % 2 == 0
        pixels = self.np_random.integers(0, 256, (112, 112, 3), np.uint8)
        self.seen = {"pixels": pixels, "agent_pos": np.float32([-0.1, 0, 0.15, 1])}
        return self.seen, {}

    def step(self, action):
        self.steps += 1
        return self.seen, 0, False, False, {self.key: self.solvable and self.steps == self.needs}


gymnasium.register("Lasting-v0", Lasting, max_episode_steps=10, disable_env_checker=True)
