from collections import Counter

import pytest

from envs.tabletop.benchmark import Tabletop
from envs.tabletop.scenes import POOLS

TABLETOP = Tabletop()


def pairs(episodes):
    return {(item["colour"], item["shape"]) for e in episodes for item in e.scene["objects"]}


def episodes_of(split, count=100):
    return [
        TABLETOP.test_episode(split, task, i, 0) for task in TABLETOP.tasks for i in range(count)
    ]


@pytest.fixture(scope="module")
def training():
    return [
        TABLETOP.demonstration_episode(task, index, 0, randomised=False)
        for task in TABLETOP.tasks
        for index in range(1000)
    ]


def test_what_is_held_out_never_occurs_in_training(training):
    seen = pairs(training)
    assert seen == set(POOLS["in_distribution"]) == pairs(episodes_of("in_distribution"))
    colours, shapes = map(set, zip(*seen, strict=True))
    for colour, shape in pairs(episodes_of("unseen_appearance")):
        assert colour not in colours and shape in shapes
    for colour, shape in pairs(episodes_of("unseen_object_types")):
        assert colour in colours and shape not in shapes
    for colour, shape in pairs(episodes_of("unseen_combinations")):
        assert colour in colours and shape in shapes and (colour, shape) not in seen


def test_only_clean2random_has_textures_light_and_clutter(training):
    assert not any(e.scene["look"] or e.scene["clutter"] for e in training)
    for split in TABLETOP.splits:
        for episode in episodes_of(split, 20):
            randomised = split == "clean2random"
            assert bool(episode.scene["look"]) == bool(episode.scene["clutter"]) == randomised


def test_no_test_scene_is_a_training_scene_under_the_same_seed(training):
    layouts = {str(e.scene["objects"]) for e in training}
    assert len(layouts) == len(training)
    assert not layouts & {str(e.scene["objects"]) for e in episodes_of("in_distribution")}


def test_each_instruction_names_one_object_and_each_object_as_often(training):
    for episode in training:
        names = ["{colour} {shape}".format(**item) for item in episode.scene["objects"]]
        right = [i for i, name in enumerate(names) if name in episode.instruction]
        wrong = [i for i, name in enumerate(names) if name in episode.wrong_instruction]
        assert right == [episode.scene["target"]] != wrong and len(wrong) == 1
    shares = Counter(episode.scene["target"] for episode in training)
    assert all(abs(count / len(training) - 1 / 3) < 0.04 for count in shares.values())
