"""What every action head has: a conditioner and a DiT."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from octap.errors import require
from policy.config import HeadConfig
from policy.heads.conditioner import Conditioner
from policy.heads.dit import ActionDiT, Context

type Velocity = Callable[[Tensor], Tensor]  # at noisy actions (batch, step, width)
# Given the velocity at one flow time, the noisy actions and that time: the velocity to follow.
type Guide = Callable[[Velocity, Tensor, float], Tensor]


class Head(nn.Module, ABC):
    """Takes normalised taps (batch, tap, length, tap_width), their mask, and normalised states.

    With a history, those have a row for each of a sample's observations, the oldest first.
    """

    def __init__(
        self, config: HeadConfig, taps: int, tap_width: int, state_width: int, action_width: int
    ) -> None:
        super().__init__()
        require(
            config.blocks >= 2 * taps,
            f"policy.blocks must be at least {2 * taps}: only every second block reads a tap",
        )
        self.config = config
        # The DiT draws its weights first, so that a seed starts it the same for every backbone.
        self.dit = ActionDiT(config, state_width * len(config.ages), action_width)
        self.conditioner = Conditioner(config, taps, tap_width)

    @abstractmethod
    def forward(
        self,
        taps: Tensor,
        mask: Tensor,
        state: Tensor,
        actions: Tensor,
        noise: Tensor,
        time: Tensor,
    ) -> Tensor:
        """The loss at each step: (batch, step).

        `actions` is (batch, step, width), `noise` (batch, repeat, step, width) and `time`
        (batch, repeat).
        """

    @abstractmethod
    def sample(
        self, taps: Tensor, mask: Tensor, state: Tensor, noise: Tensor, guide: Guide | None = None
    ) -> Tensor:
        """Normalised actions, in the shape of `noise`: (batch, step, width)."""

    def context(self, taps: Tensor, mask: Tensor, state: Tensor) -> Context:
        """All that depends on the observation alone."""
        conditions, keep = self.conditioner(taps, mask)
        return self.dit.read(conditions, keep, state.unflatten(0, (len(conditions), -1)).flatten(1))
