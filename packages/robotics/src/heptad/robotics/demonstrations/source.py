"""What the reader of each layout provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Stored:
    """One episode as it is stored. Its frames are decoded as they are drawn, before the next episode is asked for."""

    place: str
    vectors: dict[str, NDArray[Any]]
    frames: dict[str, Iterator[NDArray[np.uint8]]]


class Source(ABC):
    """The table of contents of a data set, and a way to read its episodes."""

    def __init__(self) -> None:
        self.format = ""
        self.fps: float | None = None
        self.lengths: list[int] = []
        self.instructions: list[str] = []
        self.cameras: dict[str, tuple[int, int]] = {}
        self.vectors: dict[str, int] = {}
        self.names: dict[str, tuple[str, ...]] = {}
        self.warnings: list[str] = []
        self.files: list[Path] = []

    def check(self, cameras: Sequence[str]) -> None:  # noqa: B027
        """Refuse what can be seen to be wrong with these cameras without decoding. Others may be absent."""

    @abstractmethod
    def read(
        self, indices: Sequence[int], cameras: Sequence[str], vectors: Sequence[str]
    ) -> Generator[Stored, None, None]:
        """Yield the episodes at these positions, with these keys alone."""
