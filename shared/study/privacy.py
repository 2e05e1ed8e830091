"""The consortium's privacy settings, and an institution's own policy."""

import math

from pydantic import Field

from shared.study.section import Names, Section

ROW = "row"
MIN_COHORT = 3


class Privacy(Section):
    epsilon: float | None = Field(None, ge=0.05, le=1_000)
    """The differential privacy budget of one run at each institution. Unset, no noise is added."""
    delta: float = Field(1e-6, ge=1e-12, le=1e-3)
    """The chance that the epsilon bound fails. Keep it below one over an institution's units."""
    unit: str | None = None
    """What is protected: `row`, or the name of the entity column. Unset, the entity if there is one."""
    rows_per_entity: int = Field(4, ge=1, le=10_000)
    """The most rows of one protected entity in a statistic. Noise grows with it."""
    sampling_rate: float = Field(0.5, ge=1e-4, le=1)
    """The chance that a fraud is in a private round. Every unit is accounted at this rate."""
    normals_per_fraud: float = Field(20, gt=0)
    """Normal rows are sampled at a lower rate, so that a private round has about this many for each fraud."""
    clip: float = Field(2.0, ge=1e-3, le=100)
    """The longest that one unit's gradient may be."""
    secure_aggregation: bool = False
    """Mask every answer, so that the coordinator learns only sums."""
    colluders: int = Field(1, ge=0)
    """With both noise and masking, how many members may side with the coordinator without voiding epsilon."""


class Policy(Section):
    """What an institution lets out. It is never part of a request, so no coordinator can change it."""

    require_secure_aggregation: bool = False
    """Refuse runs whose answers are not masked."""
    min_cohort: int = Field(MIN_COHORT, ge=MIN_COHORT)
    """Refuse a masked run in which a sum could have fewer contributors. A higher `quorum` raises that number."""
    max_epsilon: float | None = Field(None, gt=0)
    """Refuse runs with a larger epsilon, or with none."""
    total_epsilon: float | None = Field(None, gt=0)
    """The budget for all runs together. Runs without an epsilon are then refused."""
    max_delta: float = Field(1e-6, ge=1e-12, le=1e-3)
    """The delta of those two budgets. With either set, runs with a larger delta are refused."""
    min_colluders: int = Field(1, ge=0)
    """Refuse to share noise in a run that tolerates fewer colluding members."""
    allowed_detectors: Names = ()
    """The detectors that may be trained. Empty allows all."""
    allowed_resources: Names = ()
    """The pretrained encoders and dictionaries that a study may name. Nothing else is fetched or opened."""
    shared_columns: Names = ()
    """The contract's columns for which we add our counts to the consortium's signals."""
    allow_single_updates: bool = False
    """Take part in robust strategies, which work on each member's own update."""
    min_rows: int = Field(10, ge=0)
    """Without differential privacy, say nothing about training, validation or test rows if they are fewer."""


def quorum_of(members: int, quorum: float) -> int:
    return math.ceil(round(quorum * members, 9))


def fewest_survivors(members: int, quorum: float) -> int:
    """The smallest sum that members will unmask. It is also the threshold of their secret shares."""
    return max(MIN_COHORT, 2 * members // 3 + 1, quorum_of(members, quorum))


def most_colluders(members: int, quorum: float) -> int:
    """With more, two different lists of survivors could both be signed, and one member unmasked."""
    return 2 * fewest_survivors(members, quorum) - members - 1
