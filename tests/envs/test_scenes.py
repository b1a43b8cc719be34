import hashlib
import json
import re
from collections import Counter, defaultdict
from dataclasses import asdict
from functools import cache

import numpy as np
import pytest

from envs.tabletop.benchmark import Tabletop

TABLETOP = Tabletop()
NEW_TASKS = ("select", "relate")
SHAPE_SPLITS = ("unseen_object_types", "unseen_combinations")
every_task = pytest.mark.parametrize("task", TABLETOP.tasks)
every_split = pytest.mark.parametrize("split", TABLETOP.splits)


def kind(item):
    return item["colour"], item["shape"]


def items(episodes):
    return [item for episode in episodes for item in episode.scene["objects"]]


def targets(episodes):
    return [episode.scene["objects"][episode.scene["target"]] for episode in episodes]


def words(episodes):
    return {word for episode in episodes for word in episode.instruction.split()}


@cache
def episodes_of(task, split):
    return [TABLETOP.test_episode(split, task, index, 0) for index in range(100)]


@cache
def training(task):
    return [TABLETOP.demonstration_episode(task, index, 0, randomised=True) for index in range(400)]


def meant(instruction, scene):
    """The objects that fit an instruction, found from its words alone."""
    name, side, landmark = re.fullmatch(
        r"\w+ the (\w+ \w+)(?: (left|right) of the (\w+ \w+)| in the \w+)?", instruction
    ).groups()
    across = [item["position"][1] for item in scene["objects"]]
    names = [" ".join(kind(item)) for item in scene["objects"]]
    fitting = [index for index, each in enumerate(names) if each == name]
    if side:
        [middle] = [y for y, each in zip(across, names, strict=True) if each == landmark]
        return [index for index in fitting if (across[index] < middle) == (side == "left")]
    return fitting


def test_the_episodes_of_stored_records_and_datasets_never_change():
    tasks, splits = ("lift", "place"), ("in_distribution", "clean2random")
    episodes = [episode for s in splits for t in tasks for episode in episodes_of(t, s)]
    episodes += [episode for task in tasks for episode in training(task)[:100]]
    found = hashlib.sha256(json.dumps([asdict(episode) for episode in episodes]).encode())
    assert found.hexdigest() == "cdaebdd78e04f0f99e6697902e57e56bcd071cc3861d35ced473ce244a160692"
    assert TABLETOP.version == 1 and set(TABLETOP.revisions) == set(TABLETOP.splits) - set(splits)


@every_task
def test_new_shapes_and_pairings_are_in_no_tasks_training(task):
    anywhere = {kind(item) for each in TABLETOP.tasks for item in items(training(each))}
    seen = set(map(kind, items(training(task))))
    assert seen == set(map(kind, items(episodes_of(task, "in_distribution"))))
    colours, shapes = map(set, zip(*seen, strict=True))
    for colour, shape in map(kind, items(episodes_of(task, "unseen_object_types"))):
        assert colour in colours and shape not in {shape for _, shape in anywhere}
    for colour, shape in map(kind, targets(episodes_of(task, "unseen_combinations"))):
        assert colour in colours and shape in shapes and (colour, shape) not in anywhere


@every_task
def test_unseen_appearance_keeps_the_words_and_changes_the_look(task):
    episodes, seen = episodes_of(task, "unseen_appearance"), items(training(task))
    assert words(episodes) == words(training(task))
    assert set(map(kind, items(episodes))) == set(map(kind, seen))
    clutter = [piece for episode in training(task) for piece in episode.scene["clutter"]]
    assert not any("pattern" in item or "size" in item for item in seen + clutter)
    shown = np.array([item["rgb"] for item in seen + clutter])
    for item in items(episodes):
        assert item["pattern"] and item["size"]
        assert np.linalg.norm(shown - item["rgb"], axis=1).min() > 0.15


@every_task
def test_only_clean2random_has_textures_light_and_clutter(task):
    plain = [TABLETOP.demonstration_episode(task, index, 0, False) for index in range(20)]
    assert not any(episode.scene["look"] or episode.scene["clutter"] for episode in plain)
    for split in TABLETOP.splits:
        for episode in episodes_of(task, split):
            randomised = split == "clean2random"
            assert bool(episode.scene["look"]) == bool(episode.scene["clutter"]) == randomised


@every_task
def test_training_practice_and_test_scenes_never_meet(task):
    practice = [TABLETOP.practice_episode("in_distribution", task, index) for index in range(100)]
    episodes = training(task) + practice + episodes_of(task, "in_distribution")
    assert len({str(episode.scene["objects"]) for episode in episodes}) == len(episodes)


@every_split
@every_task
def test_an_instruction_fits_the_target_alone_and_the_wrong_one_another(task, split):
    for episode in episodes_of(task, split):
        assert meant(episode.instruction, episode.scene) == [episode.scene["target"]]
        [other] = meant(episode.wrong_instruction, episode.scene)
        assert other != episode.scene["target"]


@every_split
def test_in_select_every_object_shares_its_colour_with_one_and_its_shape_with_one(split):
    for episode in episodes_of("select", split):
        kinds = list(map(kind, episode.scene["objects"]))
        assert len(set(kinds)) == 4
        assert set(Counter(word for each in kinds for word in each).values()) == {2}


@every_split
def test_in_relate_the_target_has_a_twin_that_looks_the_same(split):
    for episode in episodes_of("relate", split):
        looks = [item | {"position": None, "yaw": None} for item in episode.scene["objects"]]
        assert looks.count(looks[episode.scene["target"]]) == 2


@every_task
def test_nothing_in_a_training_scene_gives_the_target_away(task):
    """The best rule for each clue, fitted on half of the scenes, is at chance on the rest."""
    episodes = training(task)
    chance = np.mean([TABLETOP.baselines(episode)["chance"] for episode in episodes])
    clues = [
        lambda item, _: kind(item),
        lambda item, scene: scene.index(item),
        lambda item, scene: sum(other["position"][0] < item["position"][0] for other in scene),
        lambda item, scene: sum(other["position"][1] < item["position"][1] for other in scene),
        lambda item, scene: sum(len({*kind(item)} & {*kind(other)}) for other in scene),
    ]
    for clue in clues:
        asked = defaultdict(lambda: [0])
        for episode in episodes[:200]:
            for index, item in enumerate(scene := episode.scene["objects"]):
                asked[clue(item, scene)].append(index == episode.scene["target"])
        rates = {value: np.mean(answers) for value, answers in asked.items()}
        right = []
        for episode in episodes[200:]:
            scene = episode.scene["objects"]
            guess = np.argmax([rates.get(clue(item, scene), 0) for item in scene])
            right.append(guess == episode.scene["target"])
        assert np.mean(right) < chance + 0.1


@every_split
@every_task
def test_half_an_instruction_solves_no_new_task_shape_or_pairing(task, split):
    episodes = episodes_of(task, split)
    scores = {
        solver: np.mean([TABLETOP.baselines(episode)[solver] for episode in episodes])
        for solver in ("chance", "colour only", "shape only")
    }
    if task in NEW_TASKS or split in SHAPE_SPLITS:
        assert scores["chance"] == 0.25 and max(scores.values()) <= 0.55
    else:
        assert scores["chance"] == pytest.approx(1 / 3) and scores["colour only"] == 1


def test_a_baseline_counts_the_objects_that_its_solver_confuses():
    episode = TABLETOP.test_episode("in_distribution", "lift", 0, 0)
    kinds = [("red", "cube"), ("red", "ball"), ("blue", "cube"), ("green", "cube")]
    episode.scene.update(target=0, objects=[{"colour": c, "shape": s} for c, s in kinds])
    expected = {"chance": 1 / 4, "colour only": 1 / 2, "shape only": 1 / 3}
    assert TABLETOP.baselines(episode) == expected
