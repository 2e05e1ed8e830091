"""Every setting of a run, declared once with its default and its help text."""

from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, SerializeAsAny, field_validator, model_validator

from shared.detectors import detector_settings
from shared.privacy.rules import objection
from shared.study.contract import Contract
from shared.study.privacy import Policy, Privacy
from shared.study.section import Names, Section
from shared.study.statements import Statements

STUDY_FORMAT = 1
MAX_MEMBERS = 1024
DEFAULT_BANKS = 5
RIVALS = ("logistic", "svm", "forest", "xgboost", "pca", "neighbours", "isolation-forest", "lstm-autoencoder")
BUILT_IN = "built-in"
PARTITIONS = ("iid", "label", "quantity", "feature", "fraud-type")


class Split(Section):
    train_from: str | None = None
    """The first time to train on. Earlier rows serve as history."""
    train_until: str | None = None
    """Train on rows before this time. Unset, on every row whose label is known at `test-from`."""
    validate_from: str | None = None
    """Where validation rows start, inside the training period. Unset, the latest `validation-share`."""
    test_from: str | None = None
    """Test on rows from this time on. Unset, the latest `test-share`."""
    test_until: str | None = None
    """Test on rows before this time. Unset, to the end."""
    held_out: str | None = None
    """Test on all of this one institution's rows, and train on the others'."""
    folds: int = Field(0, ge=0, le=100)
    """How many forward-chaining folds a sweep runs. All lie before `test-from`, so the test rows stay unseen."""
    fold: int = Field(0, ge=0)
    """Test on this one of the `folds`, counted from 1, and train on what comes before it."""
    test_share: float = Field(0.2, gt=0, lt=1)
    """The share of rows held out for testing; a stratified sample where there is no time column."""
    validation_share: float = Field(0.15, ge=0, lt=1)
    """The share of training rows that picks the round, the calibration and the threshold."""


class Features(Section):
    windows: Names = ("1h", "1d", "7d", "30d")
    """How far back each entity's history features look."""
    min_category_rows: int = Field(5, ge=2)
    """A category with fewer rows, or uncommon and at one institution only, gets no statistics."""
    evidence: bool = True
    """Also encode each feature by its weight of evidence, and damp features that carry none."""
    text_encoder: str = BUILT_IN
    """What turns text into vectors: a Hugging Face model's name or folder, or `built-in`, which hashes words."""
    text_size: int = Field(32, ge=2, le=4_096)
    """The length of a text's vector. An encoder's own is projected onto it, if it differs."""
    image_encoder: str = BUILT_IN
    """What turns pictures into vectors: a Hugging Face model's name or folder, or `built-in`, for colours and edges."""
    image_size: int = Field(48, ge=2, le=4_096)
    """The length of a picture's vector."""
    dictionary: str | None = None
    """Your copy of the Loughran-McDonald master dictionary, as CSV. It replaces our English tone words."""

    @property
    def resources(self) -> set[str]:
        """The models and files that an institution would have to fetch or open."""
        return {name for name in (self.text_encoder, self.image_encoder, self.dictionary) if name and name != BUILT_IN}


class Signals(Section):
    """Which periods a run sums, if the study has a `shared-entity`."""

    start: str | None = None
    """Unset, far enough before `train-from` to fill every window."""
    until: str | None = None
    """Unset, the end of the data in a simulation, and the present in a deployment."""
    refresh: bool = False
    """Only sum the table, and train nothing. `fedfraud consortium refresh` sets this."""


class DetectorSettings(Section):
    """Each detector adds its own settings to these."""

    name: str = "siamese"
    """Which detector to train."""
    preset: Literal["default", "paper"] = "default"
    """`paper` takes the sizes and choices of the detector's paper."""

    generator: ClassVar[str] = "transactions"
    """What is generated when a simulation is given no data."""
    reader: ClassVar[str] = "shared.tables.reader"
    reads_signals: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    """A detector that does not takes an empty label, or none, as normal."""

    @property
    def learns_labels(self) -> bool:
        return True

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The settings whose defaults differ for this detector, by their full keys."""
        return {}

    @classmethod
    def sized(cls, frauds: int, *, gpu: bool) -> dict[str, Any]:
        """Sizes that suit this many training frauds. A simulation takes those that the study leaves unset."""
        return {}

    @classmethod
    def paper(cls) -> dict[str, Any]:
        """The settings that the `paper` preset changes, by their full keys."""
        return {}

    @classmethod
    def private(cls) -> dict[str, Any]:
        """The settings that an epsilon changes, by their full keys."""
        return {}

    def privacy_objection(self) -> str | None:
        """Why this detector, as set, cannot keep a differential privacy guarantee, and the remedy."""
        return f"the {self.name} detector has no private form. Leave out --epsilon."

    def remarks(self, study: "Study") -> list[str]:
        """What the user should know of how this detector will read the study."""
        return []


class Training(Section):
    rounds: int = Field(20, ge=1, le=100_000)
    """How many times the banks' updates are aggregated."""
    local_epochs: int = Field(1, ge=1, le=10_000)
    """Epochs at each bank between two aggregations."""
    epoch: Literal["even", "own"] = "even"
    """`even`: every bank takes the same steps, set by the average bank. `own`: one pass over its own rows."""
    min_epoch_steps: int = Field(10, ge=1)
    """The fewest steps in an `even` epoch. Beyond 20 banks it falls in proportion."""
    max_epoch_steps: int = Field(200, ge=1)
    """The most steps in an `even` epoch."""
    batch_size: int = Field(256, ge=4, le=1_000_000)
    """Rows in one optimiser step."""
    balance: Literal["none", "weights", "noise", "smote", "gan", "fraudgan"] = "weights"
    """How rare frauds get their say: by being drawn more often, or by synthetic ones made at each institution."""
    frauds_per_batch: int = Field(16, ge=1)
    """With `weights`, the fewest frauds in a batch."""
    synthetic_ratio: float = Field(1.0, gt=0, le=1)
    """Synthetic frauds are added until there are this many frauds for each normal row."""
    learning_rate: float = Field(0.004, gt=0)
    """AdamW's step size at the start."""
    schedule: Literal["linear", "constant", "plateau"] = "linear"
    """The step size falls to zero over the run, or stays, or halves after three rounds with no gain."""
    patience: int = Field(0, ge=0)
    """Stop after this many rounds with no gain on validation rows, and keep the best. At 0, never."""
    max_gradient: float | None = Field(None, gt=0)
    """The longest that a batch's gradient may be."""
    mixed_precision: bool = True
    """On a GPU, run the network in bfloat16."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's weight decay."""
    adam_epsilon: float = Field(0.003, gt=0)
    """Gradients below this take smaller steps, so a bank with little to learn does not drown one with much."""
    keep: Literal["best", "last"] = "best"
    """Keep the round that does best on validation rows, or the last one."""
    fine_tune_epochs: int = Field(0, ge=0, le=10_000)
    """Epochs for which each bank goes on training its own copy of the final model."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where banks train. `auto` takes a GPU if there is one."""

    @property
    def synthesises(self) -> bool:
        return self.balance not in ("none", "weights")


class Synthesis(Section):
    """How each institution makes its synthetic frauds, if `balance` asks for any."""

    noise: float = Field(0.15, gt=0)
    """With `noise`, real frauds are resampled and moved by about this many standard deviations."""
    save_synthetic: bool = False
    """Keep up to 2,000 synthetic entries beside the institution's report, for a detector that can spell them out."""
    fewest_frauds: int = Field(10, ge=2)
    """An institution with fewer uses SMOTE in place of a GAN."""
    gan_epochs: int = Field(100, ge=1, le=100_000)
    """Passes over the frauds, of at least four steps each."""
    gan_batch_size: int = Field(128, ge=8, le=8_192)
    """Samples in one step."""
    gan_width: int = Field(64, ge=2, le=8_192)
    """The size of every hidden layer."""
    generator_rate: float = Field(0.003, gt=0)
    """The generators' step size at the start."""
    discriminator_rate: float = Field(0.004, gt=0)
    """The discriminators' step size at the start."""
    presmooth: bool = True
    """Train FraudGAN on the frauds and as many more from SMOTE."""
    generators: Literal["by-domain", "single"] = "by-domain"
    """FraudGAN has a generator for each kind of feature, or one for all."""
    joint_mmd_weight: float = Field(2.0, ge=0)
    """The weight of the joint MMD, reached after 30% of training."""
    diversity_weight: float = Field(0.3, ge=0)
    """The weight of the information between code and sample, which rises over the last 30%."""
    multi_task_weight: float = Field(0.1, ge=0)
    """How much the generators heed the discriminator of class and cycle consistency."""
    cycle_weight: float = Field(1.0, ge=0)
    """The weight of cycle consistency in that discriminator's loss."""


class Strategy(Section):
    name: Literal["fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "median", "trimmed-mean"] = "fedavgm"
    """How updates are combined."""
    proximal_mu: float = Field(0.01, ge=0)
    """With `fedprox`, the weight of mu/2 x the squared distance from the shared model."""
    server_momentum: float = Field(0.6, ge=0, lt=1)
    """With `fedavgm`, `fedadam` and `fedyogi`, the coordinator's momentum."""
    server_learning_rate: float | None = Field(None, gt=0)
    """The coordinator's step size. Unset, 1 for `fedavgm`, and 0.03 for `fedadam` and `fedyogi`."""
    trim: float = Field(0.2, ge=0, lt=0.5)
    """With `trimmed-mean`, the share of updates cut from each end."""
    participation: float = Field(1, gt=0, le=1)
    """The share of members asked to train in each round."""
    quorum: float = Field(0.6, ge=0, le=1)
    """The share of the members asked that must answer, or the run fails. With simulated drop-outs, 0."""
    deadline: float = Field(1800, gt=0)
    """Seconds to wait for members to connect, and for each step's answers."""

    @property
    def needs_single_updates(self) -> bool:
        """The robust strategies are the one place where the coordinator works with more than a sum."""
        return self.name in ("median", "trimmed-mean")


class Evaluation(Section):
    alert_budget: float = Field(0.01, gt=0, lt=1)
    """The share of rows that analysts can review."""
    threshold: Literal["f1", "budget"] = "f1"
    """Set the alert threshold for the best F1 on validation rows, or to fill the alert budget."""


class Simulation(Section):
    """Settings of the machine that simulates. They reach no member and no model bundle."""

    data: str | None = None
    """A table to deal to the banks, a folder with one for each, or a folder of clips. Unset, rows are generated."""
    rows: int | None = Field(None, ge=10, le=50_000_000)
    """About how many rows to generate. Unset, enough for a demonstration."""
    banks: int | None = Field(None, ge=1, le=MAX_MEMBERS)
    """How many banks to simulate. Unset, 5, or one for each value of a partition column."""
    partition: str | None = None
    """How rows are dealt: iid (the default), label, quantity, feature, fraud-type, column:NAME or files."""
    alpha: float = Field(0.5, gt=0, le=1e6)
    """The Dirichlet concentration of a skewed partition. Smaller is more uneven."""
    whole_entities: bool = True
    """Keep each value of the first entity column in one bank."""
    dropout: float = Field(0, ge=0, lt=1)
    """The chance that a bank which is asked to train in a round does not answer."""
    faulty_banks: int = Field(0, ge=0)
    """How many banks send bad updates."""
    fault: Literal["flipped-labels", "scaled-updates"] = "flipped-labels"
    """What is wrong at a faulty bank."""
    fault_scale: float = Field(-10, ge=-1e3, le=1e3)
    """With `scaled-updates`, what a faulty bank multiplies its update by."""
    baselines: Literal["all", "none"] = "all"
    """Whether to train each bank alone, and on pooled rows, for comparison."""
    rivals: Names = ()
    """Other models to train on the pooled rows, such as `xgboost` or `isolation-forest`. See docs/simulate.md."""
    engine: Literal["embedded", "flower", "deployment"] = "embedded"
    """What carries the messages: direct calls, Flower's simulation runtime, or a real SuperLink on loopback."""
    workers: int | None = Field(None, ge=1)
    """Processes that train banks in parallel. Unset, one for each core."""

    @field_validator("rivals")
    @classmethod
    def _known_rivals(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(names) - set(RIVALS):
            raise ValueError(f"{name!r} is not one of {', '.join(RIVALS)}.")
        return names

    @field_validator("partition")
    @classmethod
    def _known_partition(cls, value: str | None) -> str | None:
        if value in (None, "files", *PARTITIONS) or (str(value).startswith("column:") and value != "column:"):
            return value
        raise ValueError(f"{value!r} is not one of {', '.join(PARTITIONS)}, files or column:NAME.")


class Sweep(Section):
    """What `fedfraud sweep` compares. Like the simulation's settings, these reach no member."""

    vary: dict[str, list[Any]] = {}  # noqa: RUF012
    """Settings, each with the values to try. Every combination is run."""
    variants: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Named groups of settings, to compare as wholes."""
    seeds: int = Field(3, ge=1, le=1_000)
    """How many seeds each combination is run with, counting up from `seed`."""
    figure: str = "average_precision"
    """What the runs are compared on: a column of `results.csv`, such as `roc_auc`, in which higher is better."""
    reference: str | None = None
    """The variant that the others are tested against, with Holm's correction. Unset, the one that comes out highest."""


class Study(Section):
    model_config = ConfigDict(validate_default=True)

    format: int = STUDY_FORMAT
    """The version of the study format."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the generated data, the partition, the split and training."""
    data: Contract = Field(default_factory=Contract)
    split: Split = Field(default_factory=Split)
    features: Features = Field(default_factory=Features)
    signals: Signals = Field(default_factory=Signals)
    statements: Statements = Field(default_factory=Statements)
    detector: SerializeAsAny[DetectorSettings] = Field(default_factory=dict)  # type: ignore[assignment]
    training: Training = Field(default_factory=Training)
    synthesis: Synthesis = Field(default_factory=Synthesis)
    strategy: Strategy = Field(default_factory=Strategy)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    privacy: Privacy = Field(default_factory=Privacy)
    policy: Policy = Field(default_factory=Policy)
    simulation: Simulation = Field(default_factory=Simulation)
    sweep: Sweep = Field(default_factory=Sweep)

    @field_validator("format")
    @classmethod
    def _readable(cls, value: int) -> int:
        if value != STUDY_FORMAT:
            raise ValueError(f"this release reads study format {STUDY_FORMAT}, not {value}. Upgrade fedfraud.")
        return value

    @field_validator("detector", mode="before")
    @classmethod
    def _as_its_own_settings(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return detector_settings(value.get("name")).model_validate(value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for window in self.features.windows:
            if self.data.seconds(window) <= 0:
                raise ValueError(f"the history window {window!r} is empty.")
        if self.split.fold > self.split.folds:
            raise ValueError(f"there is no fold {self.split.fold} among {self.split.folds}. Set folds.")
        if reason := objection(self):
            raise ValueError(reason)
        return self

    @property
    def supervised(self) -> bool:
        return self.data.label is not None and self.detector.learns_labels

    def for_members(self) -> str:
        """The study as it travels and is stored with a model: it names no data file."""
        return self.model_dump_json(exclude={"policy", "simulation", "sweep"}, exclude_none=True)
