"""What a stand-in C for the Hessian must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from fitonce.pipeline.design.block import Block, lengthened
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.families.base import Terms
from fitonce.pipeline.numerics.arrays import Floats, Indices

Solve = Callable[[Floats], Floats]


class Hessian(Protocol):
    """What any curvature tells of itself. That is all which another needs to merge it, whatever their kinds."""

    @property
    def diagonal(self) -> Floats: ...

    def times(self, vector: Floats, active: Indices) -> Floats:
        """In a merge, all columns are active."""

    def among(self, columns: Indices, predictor: int) -> Floats:
        """The square matrix of these columns, for one predictor."""


@dataclass
class Curvature(ABC):
    """The rows' curvature, without the penalty. Each kind has the exact diagonal, and some of the rest.

    Vectors are over `active` columns, as in Block. These include all that are `coupled`.
    """

    name: ClassVar[str]
    diagonal: Floats  # [column, predictor]
    dense_size: int
    capacity: int  # How much more it may hold. Each kind has its own unit.

    @classmethod
    @abstractmethod
    def capacity_for(cls, dense_size: int, width: int, most_bytes: float) -> int: ...

    @classmethod
    @abstractmethod
    def bytes_for(cls, capacity: int, width: int) -> tuple[int, int]:
        """Beside the diagonal, working copies included: in all, and for each coefficient."""

    @property
    @abstractmethod
    def coupled(self) -> Indices:
        """The columns that have entries off the diagonal."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def add(self, block: Block, terms: Terms, penalty: Floats) -> None:
        """Take in the block's Hessian, as far as its kind can hold that. The penalty is over the active columns."""

    @abstractmethod
    def merge(self, other: Hessian, penalty: Floats) -> None:
        """The same for the Hessian of other rows, which has this one's columns. The penalty is over all of them."""

    @abstractmethod
    def times(self, vector: Floats, active: Indices) -> Floats: ...

    @abstractmethod
    def among(self, columns: Indices, predictor: int) -> Floats: ...

    @abstractmethod
    def solver(self, active: Indices, penalty: Floats, more: Floats | float = 0.0) -> Solve:
        """Roughly (C + penalty + B)⁻¹, where B has the diagonal `more`, and is taken to be shaped like C."""

    @abstractmethod
    def within(self, columns: Indices) -> Self:
        """A task's copy, which has only these columns. They rise, and include all that are dense or coupled."""

    @abstractmethod
    def include(self, other: Self, places: Indices, penalty: Floats) -> None:
        """A merge of what was added to an emptied task's copy, whose columns are at these places."""

    def settle(self) -> None:
        """After a round's last `include`: choose anew which pairs it holds."""
        return

    @property
    def whole_columns(self) -> int:
        """The dense columns among which it drops no pair."""
        return 1

    @property
    def bytes_held(self) -> int:
        return sum(part.nbytes for part in vars(self).values() if isinstance(part, np.ndarray))

    def is_sound(self, layout: Layout) -> bool:
        """Whether one that was read from a file suits the layout."""
        columns, width = self.diagonal.shape
        return columns <= layout.columns and (width, self.dense_size) == (layout.width, layout.dense_size)

    def grow(self, columns: int) -> None:
        self.diagonal = lengthened(self.diagonal, columns)

    def fade(self, factor: float) -> None:
        self.diagonal *= factor

    def emptied(self) -> Self:
        return type(self)(np.zeros(self.diagonal.shape), self.dense_size, self.capacity)
