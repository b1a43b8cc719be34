"""Hub ids and model cards."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from offline_hub import COMMIT, offline_hub, publish  # noqa: F401

from backbones.config import BackboneConfig, Source
from octap import OctapError, Policy
from policy import location
from policy.card import write_card

pytestmark = pytest.mark.usefixtures("offline_hub")


@pytest.mark.parametrize(
    "name", ["lab/lifter", "hf://lab/lifter", "lab/lifter@main", f"hf://lab/lifter@{COMMIT}"]
)
def test_a_hub_id_gives_the_folders_actions(finished_run, observation, name):
    publish(finished_run / "policy", "lab/lifter")
    local, remote = (Policy.load(x, "cpu", "float32") for x in (finished_run / "policy", name))
    np.testing.assert_array_equal(remote.act(observation, 0), local.act(observation, 0))


@pytest.mark.parametrize("name", ["lab/absent", "lab/lifter@v2", "lab/bert", "hf://not a name"])
def test_a_hub_id_with_no_policy_is_refused(finished_run, tiny_models, name):
    publish(finished_run / "policy", "lab/lifter")
    publish(tiny_models[1], "lab/bert")
    with pytest.raises(OctapError, match="no policy of that name"):
        Policy.load(name)


@pytest.mark.parametrize(
    "name",
    ["runs/typo", "typo/policy", "typo", "./a/b", "../a", "~/a", "/a/b", "a/b/c", Path("a/b")],
)
def test_a_mistyped_path_never_reaches_the_hub(monkeypatch, name):
    Path("runs").mkdir()
    monkeypatch.setattr(location, "_download", lambda _: pytest.fail("it asked the hub"))
    with pytest.raises(OctapError, match="is not a folder; a run keeps"):
        Policy.load(name)


def test_a_folder_wins_over_a_hub_id_unless_the_hub_is_named(finished_run, capsys):
    snapshot = publish(finished_run / "policy", "lab/lifter")
    assert location.locate("lab/lifter") == snapshot
    assert "read as a Hugging Face hub id" in capsys.readouterr().err
    Path("lab/lifter").mkdir(parents=True)
    assert location.locate("lab/lifter") == Path("lab/lifter")
    assert location.locate("hf://lab/lifter") == snapshot


def test_the_card_has_the_settings_and_no_path_of_this_machine(finished_run, tiny_models):
    card = ModelCard.load(finished_run / "policy" / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("octap", "robotics")
    settings = json.loads(card.text.partition("```json")[2].partition("```")[0])
    assert settings == json.loads((finished_run / "policy" / "policy.json").read_text())
    assert str(tiny_models[0].parent) not in card.content and card.data.base_model is None


GEMMA, GEMMA_TERMS = "google/paligemma-3b-pt-224", "Gemma Terms of Use (gated)"


@pytest.mark.parametrize(
    ("name", "path", "readme", "licence"),
    [
        ("paligemma_3b", GEMMA, None, GEMMA_TERMS),
        ("dinov2_small", GEMMA, None, GEMMA_TERMS),
        ("dinov2_small", "lab/other", None, "unknown; see the base model's card"),
        ("paligemma_3b", "copy", None, f"{GEMMA_TERMS}, if its files are a copy of {GEMMA}"),
        ("dinov2_small", "copy", "---\nlicense: cc-by-nc-4.0\n---\n", "cc-by-nc-4.0"),
        ("dinov2_small", "copy", "\ufeff---\r\nlicense: mit\r\n---\r\n", "mit"),
        ("café: {mine}", "copy", "---\nlicense: other\nlicense_name: lab-1\n---\n", "lab-1"),
        ("mine", "copy", "---\nlicense: [\n---\n", "unknown; its folder stated none"),
    ],
)
def test_the_licence_is_that_of_the_weights(name, path, readme, licence):
    Path("copy").mkdir()
    if readme:
        Path("copy/README.md").write_bytes(readme.encode())
    write_card(Path(), BackboneConfig(name, "vlm", Source(path)), {"head": {"horizon": 8}})
    card = ModelCard.load("README.md")
    assert (card.data.backbone, card.data.backbone_license) == (name, licence)
    assert card.data.base_model == (None if path == "copy" else [path])
    assert f"**{licence}**" in card.text


def test_a_policy_needs_neither_its_card_nor_lerobots_file(finished_run, observation):
    skipped = shutil.ignore_patterns("README.md")
    shutil.copytree(finished_run / "policy", "bare", ignore=skipped)
    Path("bare/config.json").unlink()
    assert Policy.load("bare").act(observation).shape == (8, 4)
