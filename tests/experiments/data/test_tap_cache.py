import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from experiments.commands.cli import main
from experiments.data import tap_cache
from octap import Policy
from octap.formats import read_lines

ONE_PASS = [
    "train.updates=2",
    "policy.width=8",
    "policy.ffn_width=8",
    "train.repeats=1",
    "train.batch_size=104",
]


@pytest.fixture
def train(octap, tiny, tmp_path, capsys):
    """Trains a new run on one cache. Returns what it printed, and the cache's entries."""

    def train(*options):
        capsys.readouterr()
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        octap(
            "train", *tiny, *ONE_PASS, f"cache.dir={tmp_path}", f"out={tmp_path / 'run'}", *options
        )
        return capsys.readouterr().err, list(tmp_path.glob("taps/*/taps.bin"))

    return train


def test_seeds_and_heads_share_an_entry(train, monkeypatch):
    train()
    monkeypatch.delattr(tap_cache, "_fill")
    said, entries = train("seed=1", "policy.width=16")
    assert "Using cached taps" in said and len(entries) == 1


def test_whatever_changes_a_tap_changes_the_key(train, tiny_models, dataset_copy, tmp_path):
    vision, text = (shutil.copytree(folder, tmp_path / folder.name) for folder in tiny_models)
    own = [
        f"backbone.model.path={vision}",
        f"backbone.text_model.path={text}",
        f"data.root={dataset_copy}",
    ]
    counts = [len(train(*own)[1])]
    for folder in (vision, text):
        tensors = load_file(folder / "model.safetensors")
        save_file(
            {name: value * 1.01 for name, value in tensors.items()}, folder / "model.safetensors"
        )
        counts.append(len(train(*own)[1]))
    settings = vision / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"image_mean": [0, 0, 0]}))
    counts.append(len(train(*own)[1]))
    first, second = sorted(dataset_copy.glob("videos/*/*/*.mp4"))
    shutil.copyfile(first, second)
    counts.append(len(train(*own)[1]))
    for option in (
        "backbone.processor.do_normalize=false",
        "data.stride=7",
        "backbone.tap_choice=final",
        "policy.tap_norm=none",
        "backbone.init=random",
        "train.precision=bfloat16",
    ):
        counts.append(len(train(*own, option)[1]))
    counts.append(len(train(*own, "backbone.init=random", "seed=1")[1]))
    assert counts == list(range(1, 13))


@pytest.mark.parametrize(
    ("option", "why"),
    [
        ("data.augment=true", "augmentation"),
        ("cache.max_gb=1e-6", "they need"),
        ("train.batch_size=77", "the run is shorter"),
    ],
)
def test_it_is_skipped_with_a_reason(train, option, why):
    said, entries = train(option)
    assert f"Not caching taps: {why}" in said and not entries


def test_losses_are_the_same_without_it(train, tmp_path):
    losses = []
    for options, entries in ((["cache.max_gb=0"], 0), ([], 1)):
        assert len(train(*options)[1]) == entries
        losses.append([row["loss"] for row in read_lines(tmp_path / "run" / "metrics.jsonl")])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_an_interrupted_or_truncated_entry_is_completed(train, tiny, tmp_path, monkeypatch):
    [entry] = train()[1]
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-2])
    encode, calls = Policy.encode, []

    def interrupted(self, inputs):
        calls.append(len(inputs["input_ids"]))
        if len(calls) == 8:  # after two probes and five batches, four of them saved
            raise KeyboardInterrupt
        return encode(self, inputs)

    monkeypatch.setattr(Policy, "encode", interrupted)
    monkeypatch.setattr(tap_cache, "SAVE_EVERY", 2)
    assert (
        main(["train", *tiny, *ONE_PASS, f"cache.dir={tmp_path}", f"out={tmp_path / 'stopped'}"])
        == 130
    )
    train()
    assert entry.read_bytes() == whole
    assert sum(calls[10:]) == 26 * (2 + 4) - 4 * tap_cache.BATCH


def test_zeros_in_an_entry_are_noticed(train, tiny, refusal, tmp_path):
    [entry] = train()[1]
    entry.write_bytes((whole := entry.read_bytes())[:9000] + bytes(64) + whole[9064:])
    said = refusal(
        "train",
        *tiny,
        *ONE_PASS,
        "train.updates=4",
        f"cache.dir={tmp_path}",
        f"out={tmp_path / 'b'}",
    )
    assert f"{entry.parent} is damaged" in said


def test_code_that_gives_other_taps_gets_an_entry_of_its_own(train, monkeypatch):
    train()
    with monkeypatch.context() as patch:
        patch.setattr("policy.policy.plain_norm", lambda x: x / 2)
        assert len(train()[1]) == 2
    said, entries = train()
    assert "Using cached taps" in said and len(entries) == 2
