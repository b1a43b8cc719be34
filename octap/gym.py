"""Importing this registers `octap/Tabletop-v0` with Gymnasium."""

import gymnasium

from octap.packages import import_own

_module = import_own("envs.tabletop.gym_env", needs=("envs",))
gymnasium.register("octap/Tabletop-v0", entry_point=f"{_module.__name__}:TabletopEnv")
