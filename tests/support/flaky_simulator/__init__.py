"""A simulator for tabletop's episodes that fails as `$FAULTS/plan.json` says.

The plan maps an episode's number to what befalls each attempt. Even episodes succeed.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

HOME = Path(os.environ["FAULTS"])


class make_simulator:
    def __init__(self, image_size):
        self.image, self.leak = np.zeros((image_size, image_size, 3), np.uint8), []

    def reset(self, episode):
        self.index, self.steps = episode["index"], 0
        attempt = sum(note["episode"] == self.index for note in self.notes("resets"))
        self.note("resets", pid=os.getpid())
        plan = json.loads((HOME / "plan.json").read_text()).get(str(self.index), [])
        self.fault = plan[attempt] if attempt < len(plan) else None
        return self.status()

    def step(self, chunk):
        self.note("steps", chunk=chunk.tolist())
        if self.fault == "die":
            os._exit(3)
        if self.fault == "raise":
            raise RuntimeError("the physics blew up")
        if self.fault == "hang":
            self.note("planners", pid=subprocess.Popen(["sleep", "600"]).pid)
            time.sleep(600)
        if self.fault == "leak":
            self.leak.append(np.ones(50_000_000, np.uint8))
        self.steps += len(chunk)
        return self.status()

    def status(self):
        success = self.index % 2 == 0 and self.steps > 0
        state = np.full(4, np.nan if self.fault == "nan" else 0.0)
        seen = {"images": {"front": self.image}, "state": state}
        done = success or self.steps >= 16
        return {"done": done, "success": success, "steps": self.steps, "observation": seen}

    def notes(self, name):
        file = HOME / f"{name}.jsonl"
        return map(json.loads, file.read_text().splitlines()) if file.exists() else []

    def note(self, name, **facts):
        with (HOME / f"{name}.jsonl").open("a") as file:
            file.write(json.dumps({"episode": self.index, **facts}) + "\n")
