"""The baseline policy: a stock transformers model and the plain head, with a policy's weights."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from backbones import hardware, hub
from backbones.base import Backbone
from experiments.bench.plain_head import PlainHead, plain_weights
from experiments.config.sections import TrainConfig
from policy.policy import Batch, Observation, Policy

type Inputs = Mapping[str, Tensor]


class StockModel(nn.Module):
    """Asks for all hidden states, and picks the taps. Its vocabulary head is not run."""

    def __init__(self, like: Any, dtype: torch.dtype) -> None:
        import transformers as hf

        from backbones.pretrained import load_model

        super().__init__()
        folder = hub.locate(like.config.model)
        self.processor: Any = hf.AutoProcessor.from_pretrained(folder)
        self.model = load_model(hf.AutoModelForImageTextToText, folder, like.random).base_model
        self.model.config.get_text_config().tie_last_hidden_states = False  # before the final norm
        self.model.float().load_state_dict(like.model.state_dict())
        for name, weight in self.model.named_parameters():
            weight.requires_grad_(like.model.get_parameter(name).requires_grad)
        hardware.place(self.model, self.model.device, dtype)  # casts the fixed matrices once
        self.settings, self.tapped = like.config.processor, [block for [block] in like.tapped]

    def prepare(self, images: np.ndarray, instructions: Sequence[str]) -> dict[str, Tensor]:
        contents = ([{"type": "image"}, {"type": "text", "text": text}] for text in instructions)
        turns = [[{"role": "user", "content": content}] for content in contents]
        inputs = self.processor(
            text=self.processor.apply_chat_template(turns, add_generation_prompt=True),
            images=[list(views) for views in images],
            return_tensors="pt",
            text_kwargs={"padding": True, "padding_side": "right"},
            images_kwargs=dict(self.settings),
        )
        return dict(inputs)

    def forward(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        states = self.model(**inputs, output_hidden_states=True, use_cache=False).hidden_states
        return [states[block + 1] for block in self.tapped], inputs["attention_mask"].bool()


class StockEncoders(nn.Module):
    """A vision transformer's hidden states, each with a text encoder's tokens."""

    def __init__(self, like: Any) -> None:
        super().__init__()
        self.vision, self.text, self.prepare = (
            deepcopy(like.vision),
            deepcopy(like.text),
            like.prepare,
        )
        self.vision.config.tie_last_hidden_states = False
        self.tapped = [block for [block] in like.tapped]

    def forward(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        pixels, has_word = inputs["pixel_values"][:, 0], inputs["attention_mask"]
        states = self.vision(pixels, output_hidden_states=True).hidden_states
        words = self.text(inputs["input_ids"], attention_mask=has_word).last_hidden_state
        taps = [torch.cat([states[block + 1], words], dim=1) for block in self.tapped]
        return taps, nn.functional.pad(has_word.bool(), (states[0].shape[1], 0), value=True)


class Listed(nn.Module):
    """For a backbone that does no work."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.prepare = backbone.prepare

    def forward(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        return list(inputs["states"].unbind(1)), inputs["mask"]


class PlainPolicy(nn.Module):
    """It trains under autocast in `precision`."""

    def __init__(self, like: Policy, precision: torch.dtype) -> None:
        super().__init__()
        self.precision, self.embodiment = precision, like.embodiment
        self.states, self.actions = deepcopy(like.state_scaler), deepcopy(like.action_scaler)
        self.backbone: StockModel | StockEncoders | Listed
        if not len(like.backbone.blocks()):
            self.backbone = Listed(like.backbone)
        elif like.backbone.config.family == "vision_text":
            self.backbone = StockEncoders(like.backbone)
        else:
            self.backbone = StockModel(like.backbone, precision)
        self.casts = False  # whether it acts under autocast
        config, taps = like.head.config, like.backbone.config.taps
        with torch.device("meta"):
            self.head = PlainHead(config, taps, like.backbone.width, *like.embodiment.widths)
        self.head.load_state_dict(plain_weights(config, like.head.state_dict()), assign=True)

    @property
    def device(self) -> torch.device:
        return self.head.planning.device

    def for_acting(self, casts: bool = False) -> Self:
        """With all its weights in its precision, or else under autocast."""
        self.casts = casts
        for weight in () if casts else self.parameters():
            weight.data = weight.data.to(self.precision)
        return self.requires_grad_(False).eval()

    def autocast(self) -> torch.autocast:
        return hardware.autocast(self.device, self.precision)

    def taps(self, inputs: Inputs) -> tuple[list[Tensor], Tensor]:
        states, mask = self.backbone({name: x.to(self.device) for name, x in inputs.items()})
        return states, mask

    @torch.inference_mode()
    def act_batch(
        self, observations: Sequence[Observation], rngs: Sequence[np.random.Generator]
    ) -> np.ndarray:
        images = np.stack([self.embodiment.images(each["images"]) for each in observations])
        inputs = self.backbone.prepare(images, [each["instruction"] for each in observations])
        shape = (self.head.config.horizon, self.embodiment.widths[1])
        state, noise = (
            torch.from_numpy(np.stack(rows)).to(self.device)
            for rows in (
                [each["state"] for each in observations],
                [rng.standard_normal(shape, np.float32) for rng in rngs],
            )
        )
        with self.autocast() if self.casts else nullcontext():
            chunks = self.head.sample(*self.taps(inputs), self.states.normalise(state), noise)
        return np.asarray(self.actions.restore(chunks).cpu())

    def loss(self, taps: list[Tensor], mask: Tensor, batch: Batch) -> Tensor:
        state, actions, valid, noise, time = (x.to(self.device) for x in batch[1:])
        state, actions = self.states.normalise(state), self.actions.normalise(actions)
        with self.autocast():
            return self.head.loss(taps, mask, state, actions, valid, noise, time)


class PlainTrainer:
    def __init__(self, policy: PlainPolicy, config: TrainConfig) -> None:
        self.policy, self.clip_norm = policy, config.clip_norm
        tuned = [weight for weight in policy.backbone.parameters() if weight.requires_grad]
        self.trained = [*policy.head.parameters(), *tuned]
        groups: list[dict[str, Any]] = [
            {"params": policy.head.parameters()},
            {"params": tuned, "lr": config.backbone_lr},
        ]
        self.optimiser = torch.optim.AdamW(
            groups,
            lr=config.lr,
            betas=(config.betas[0], config.betas[1]),
            weight_decay=config.weight_decay,
            fused=True,
        )

    def update(self, taps: list[Tensor], mask: Tensor, batch: Batch) -> tuple[float, float]:
        """The loss, and the gradient's norm before it is clipped."""
        (loss := self.policy.loss(taps, mask, batch)).backward()
        norm = nn.utils.clip_grad_norm_(self.trained, self.clip_norm)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.item(), norm.item()
