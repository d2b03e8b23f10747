"""Where a loader or a dataset stands in its run, and when it moves on.

The rules depend only on how many batches the user has taken, never on how far threads have read ahead:

1. A pass that ends moves the position to the next epoch.
2. In training, so does a pass that is broken off after its second batch.
3. A pass of one batch is a look, and moves nothing. So one rank may look alone, and stay in step.
4. Looks in a row are a loop, and from the second on each moves the position. The second look still gives the
   first one's batch, since it might have been the start of a whole pass.
"""

from __future__ import annotations

import operator
from typing import NamedTuple

from segrecord.core.errors import UsageError
from segrecord.pipeline import lightning
from segrecord.pipeline.sampler import Sampler


class Place(NamedTuple):
    epoch: int
    consumed: int = 0  # the samples of that epoch that all ranks together have used


class Position:
    """`next` is where the next pass starts. Only this class and its passes change it."""

    def __init__(self, sampler: Sampler, epoch: int = 0, consumed: int = 0) -> None:
        self.sampler = sampler
        self.lag = 0  # by how many epochs a trainer's count is ahead
        self.seek(epoch, consumed)

    def seek(self, epoch: int, consumed: int = 0) -> None:
        """Start the next pass where the user says."""
        epoch, consumed = operator.index(epoch), operator.index(consumed)
        if epoch < 0 or consumed < 0:
            raise UsageError(f"epoch and consumed count from 0, and cannot be {epoch} and {consumed}.")
        if not self.sampler.steps(consumed):
            raise UsageError(
                f"consumed={consumed:,} leaves no whole step in an epoch of {self.sampler.epoch_length:,} "
                "samples",
                f"Go on with epoch={epoch + 1} and consumed=0.",
            )
        self.move(Place(epoch, consumed))
        self.stated: Place | None = self.next  # until a pass from there has ended

    def resume(self, epoch: int, consumed: int) -> None:
        """Like `seek`, but a rest that is too short for a step of these ranks is dropped."""
        self.seek(*((epoch, consumed) if self.sampler.steps(consumed) else (epoch + 1, 0)))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A run that was resumed within this epoch keeps its place."""
        self.seek(*(self.stated if self.stated and self.stated.epoch == epoch else Place(epoch)))

    def set_trainer_epoch(self, epoch: int) -> None:
        """`set_epoch`, as a PyTorch trainer calls it.

        The number that Lightning gives goes up by one too many when it resumes after `max_steps`. So the rest
        of an epoch that it left before its own limit still comes first.
        """
        place, sampler = self.reached(), self.sampler
        left = sampler.training and place.consumed and epoch - self.lag == place.epoch + 1
        if left and place.consumed // sampler.stride < lightning.steps_per_epoch():
            self.lag += 1
            self.seek(*place)
        self.lag = max(min(self.lag, epoch), 0)
        self.set_epoch(epoch - self.lag)

    def move(self, place: Place) -> None:
        """Start the next pass at a place that a framework's loop implies."""
        self.next, self.stated, self.looks = place, None, 0
        self.latest: Pass | None = None  # the pass that last handed out a batch

    def steps(self) -> int:
        """The batches of the pass that is under way, or else of the next."""
        latest = self.latest
        running = latest and latest.open and latest.taken != latest.steps
        return self.sampler.steps((latest.start if latest and running else self.next).consumed)

    def reached(self) -> Place:
        """The place after the last batch that was handed out."""
        latest = self.latest
        if latest is None:
            return self.next
        epoch, consumed = latest.start
        if latest.taken == latest.steps:
            return Place(epoch + 1)
        return Place(epoch, consumed + latest.taken * self.sampler.stride)


class Pass:
    """One pass from the position. It covers `epochs` epochs, and has `steps` batches if that is known."""

    def __init__(self, position: Position, steps: int | None, epochs: int = 1) -> None:
        self._position, self.steps, self.epochs = position, steps, epochs
        self.start = self._left_at = position.next
        self._interrupted = position.latest
        self.taken, self.open = 0, True

    def count(self) -> None:
        """Note that the user gets a batch."""
        position = self._position
        self.taken += 1
        position.looks = position.looks + 1 if self.taken == 1 else 0
        if self._leads():
            position.latest = self
        if self.taken > 1 and self.taken == self.steps:
            self.finish()
        elif position.looks != 1 and position.sampler.training:
            self._move_on()

    def finish(self) -> None:
        """Note that the pass has run to its end."""
        position = self._position
        if position.stated == self.start:
            position.stated = None
        position.looks = 0
        self._move_on()

    def close(self) -> None:
        """Note that the user has let go of the pass. A look from within a loop leaves that loop's place."""
        position, interrupted = self._position, self._interrupted
        self.open, self._interrupted = False, None
        if position.latest is self and self.taken == 1 and interrupted and interrupted.open:
            position.latest = interrupted

    def _leads(self) -> bool:
        """False once the user or a later pass has put the position elsewhere."""
        return self._position.next in (self.start, self._left_at)

    def _move_on(self) -> None:
        if self._leads():
            self._position.next = self._left_at = Place(self.start.epoch + self.epochs)
