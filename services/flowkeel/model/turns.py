"""Whose turn it is in a compensation. Both ordering models are a DAG of stages, followed with counters."""

from collections import deque
from collections.abc import Callable
from typing import Final

from msgspec import Struct, field

MAX_AT_ONCE: Final = 64  # bounds every question, however wide the workflow is


class Stage(Struct, array_like=True, gc=False):
    """Entries that start in this order, `width` at a time, once all in the stages `after` have an outcome."""

    ordinals: list[int]
    after: list[int]
    width: int


class _Lane(Struct):
    stage: Stage
    blockers: int
    followers: list[int] = field(default_factory=list)
    started: int = 0
    out: int = 0
    done: bool = False


class Turns(Struct):
    lanes: list[_Lane] = field(default_factory=list)
    movable: deque[int] = field(default_factory=deque)
    taken: dict[int, int] = field(default_factory=dict)  # the lane of each entry that has its turn

    def add(self, stages: list[Stage]) -> None:
        """New stages come after all that are unfinished."""
        offset = len(self.lanes)
        unfinished = [index for index, lane in enumerate(self.lanes) if not lane.done] if offset else []
        for stage in stages:
            self.lanes.append(_Lane(stage, len(stage.after) or len(unfinished)))
        for index, stage in enumerate(stages, offset):
            for blocker in stage.after:
                self.lanes[offset + blocker].followers.append(index)
            for blocker in () if stage.after else unfinished:
                self.lanes[blocker].followers.append(index)
            if not self.lanes[index].blockers:
                self.movable.append(index)

    def admit(self, is_pending: Callable[[int], bool]) -> list[int]:
        """The entries whose turn has just come. Each keeps its place until it is released."""
        admitted = []
        while self.movable and len(self.taken) < MAX_AT_ONCE:
            index = self.movable[0]
            lane = self.lanes[index]
            ordinals = lane.stage.ordinals
            if lane.started < len(ordinals) and lane.out < lane.stage.width:
                ordinal = ordinals[lane.started]
                lane.started += 1
                if is_pending(ordinal):
                    lane.out += 1
                    self.taken[ordinal] = index
                    admitted.append(ordinal)
                continue
            self.movable.popleft()
            if not lane.out and not lane.done:
                self._finish(lane)
        return admitted

    def release(self, ordinal: int) -> None:
        """The entry has an outcome."""
        index = self.taken.pop(ordinal, None)
        if index is not None:
            self.lanes[index].out -= 1
            self.movable.append(index)

    def _finish(self, lane: _Lane) -> None:
        lane.done = True
        for index in lane.followers:
            follower = self.lanes[index]
            follower.blockers -= 1
            if not follower.blockers:
                self.movable.append(index)
