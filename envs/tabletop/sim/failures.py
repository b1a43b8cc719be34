"""Why an episode failed: for want of the right object, or for want of control."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Attempts:
    """What the hand has done so far in an episode."""

    target: int
    shut: bool = False
    raised: bool = False  # the target has been off the table, between both fingers
    aims: set[int | None] = field(default_factory=set)  # what it shut at; None is empty space

    def note(self, shut: bool, within_reach: int | None, raised: bool) -> None:
        if shut and not self.shut:
            self.aims.add(within_reach)
        self.shut, self.raised = shut, self.raised or raised

    def failure(self, holding: bool, container: str | None, wanted: str | None) -> str:
        """Why time ran out, given whether the target is held and which container it is in."""
        if holding:
            return "out of time"
        if container:
            return "out of time" if container == wanted else "wrong container"
        if self.raised:
            return "dropped"
        # Going only for other objects is a fault of grounding, even where the grasp fails too.
        if self.target not in self.aims and self.aims - {None}:
            return "wrong object"
        return "missed grasp" if self.aims else "out of time"
