import pytest
import torch

from backbones import hardware
from octap import OctapError

TOO_OLD = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version."
)


@pytest.fixture
def old_driver(monkeypatch, tmp_path):
    def init():
        raise RuntimeError(TOO_OLD)

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(hardware, "DEVICES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidia0").touch()


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize("counted", [True, False])
def test_a_gpu_that_torch_cannot_use_is_refused(name, counted, old_driver, monkeypatch, tmp_path):
    if counted:
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        (tmp_path / "nvidia0").unlink()
    with pytest.raises(OctapError, match=r"too old \(found version 12020\)\n.*device=cpu"):
        hardware.pick_device(name)
    assert hardware.pick_device("cpu").type == "cpu"


@pytest.mark.parametrize("shown", ["", "-1", "NoDevFiles"])
def test_hiding_the_gpus_chooses_the_cpu(shown, old_driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)
    assert hardware.pick_device("auto").type == "cpu"


def test_a_visitor_gets_its_own_weights_back_even_after_an_error():
    layer = torch.nn.Linear(4, 4).requires_grad_(False)
    home = layer.weight.data_ptr()
    with pytest.raises(KeyError), hardware.visiting(layer, torch.device("cpu"), torch.bfloat16):
        assert layer.weight.dtype == torch.bfloat16
        raise KeyError
    assert (layer.weight.dtype, layer.weight.data_ptr()) == (torch.float32, home)
