"""A question about an institution's rows, with both ends' halves side by side."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np

from shared.sums.release import Arrays, Release

Subject = TypeVar("Subject")


class Survey(ABC, Generic[Subject]):
    """`facts` are the named arrays that earlier surveys concluded. They end up in the model bundle."""

    release: Release

    @abstractmethod
    def answer(self, subject: Subject, facts: Arrays) -> Arrays:
        """At an institution: its share of the sum."""

    @abstractmethod
    def conclude(self, total: Arrays, facts: Arrays) -> Arrays:
        """At the coordinator: the new facts that follow from the sum."""

    def remarks(self, total: Arrays) -> list[str]:
        """What the user should be told about the sum."""
        return []

    def tables(self, figures: dict[str, float | None]) -> dict[str, list[list[object]]]:
        """For a report, by title: the figures that this survey concluded with, under a header."""
        return {}


def labelled(samples: Arrays) -> Arrays:
    """The samples whose label is known."""
    known = ~np.isnan(samples["label"])
    return samples if known.all() else {name: array[known] for name, array in samples.items()}
