"""Made-up images and instructions, of the sizes that real ones have."""

from itertools import cycle, islice

import numpy as np

# Each is one token to any tokenizer.
WORDS = "lift put the in red green blue cube cylinder ball bowl box".split()
TOKENS = 64  # of an instruction: more than RoboTwin's or RoboCasa's longest


def example(
    batch: int, shape: tuple[int, int, int], tokens: int = TOKENS
) -> tuple[np.ndarray, list[str]]:
    """What `Backbone.prepare` takes. `shape` is a sample's views, height and width.

    Every second instruction is a word short, since padding changes the attention that is used.
    """
    images = np.random.default_rng(0).integers(256, size=(batch, *shape, 3), dtype=np.uint8)
    texts = [" ".join(islice(cycle(WORDS), n, n + tokens - n % 2)) for n in range(batch)]
    return images, texts
