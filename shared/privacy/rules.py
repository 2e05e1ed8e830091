"""Settings that cannot keep a privacy promise are refused, with the reason and the remedy."""

from typing import TYPE_CHECKING, Any

from shared.study.privacy import MIN_COHORT, ROW, fewest_survivors, most_colluders

if TYPE_CHECKING:
    from shared.study.settings import Study

PRIVATE_DEFAULTS: dict[str, Any] = {
    "training.rounds": 60,
    "training.local-epochs": 1,
    "training.keep": "last",
    "training.patience": 0,
    "training.balance": "weights",
    "features.evidence": False,
    "strategy.name": "fedadam",
    "strategy.server-learning-rate": 0.02,
}
"""What an epsilon changes, unless the user says otherwise. Each detector adds its own."""


def objection(study: "Study") -> str | None:
    """Why the study's privacy settings cannot hold together with its others."""
    privacy, strategy = study.privacy, study.strategy
    if strategy.needs_single_updates and (privacy.secure_aggregation or privacy.epsilon):
        return f"{strategy.name} needs each bank's own update, free of masks and noise. Choose another strategy."
    if study.data.shared_entity and not privacy.secure_aggregation:
        return "a shared-entity needs secure aggregation, or the coordinator would see each member's own counts."
    if study.data.shared_entity and not study.detector.reads_signals:
        return f"the {study.detector.name} detector reads no signals. Leave out --shared-entity."
    if privacy.epsilon is None:
        return None
    entities = study.data.entities
    unit = privacy.unit or (entities[0] if entities else ROW)
    if unit != ROW and unit.casefold() not in {entity.casefold() for entity in entities}:
        return f"the unit of privacy is a row or an entity column, and {unit!r} is neither. Add --entity {unit}."
    if other := [entity for entity in entities if unit == ROW or entity.casefold() != unit.casefold()]:
        return (
            f"the history of {other[0]!r} would let one {unit} change others' features, which voids epsilon. "
            f"Use --ignore {other[0]} in place of --entity {other[0]}, or make it the only entity and the unit."
        )
    if study.data.case and not entities:
        return "one row of a case would change the labels of its others. Add the --entity that has the cases."
    refused = {
        "local-epochs=1": (study.training.local_epochs > 1, "a private round is one noisy gradient sum"),
        "fine-tune-epochs=0": (study.training.fine_tune_epochs, "a fine-tuned model would fall outside it"),
        "keep=last": (study.training.keep == "best", "validating every round would use up the budget"),
        "patience=0": (study.training.patience, "validating every round would use up the budget"),
        "balance=weights": (study.training.synthesises, "a synthetic fraud is made from several units' rows"),
        "evidence=false": (study.features.evidence, "noise would drown each feature's few frauds"),
    }
    for remedy, (broken, reason) in refused.items():
        if broken:
            return f"with an epsilon, {reason}. Use --set {remedy}."
    return study.detector.privacy_objection()


def consortium_objection(study: "Study", members: int) -> str | None:
    """Why this many members cannot mask their answers."""
    privacy, fewest = study.privacy, fewest_survivors(members, study.strategy.quorum)
    if study.data.shared_entity and study.data.label_delay is None:
        return "Signals count a fraud once its label is known. Say how long that takes, as in --label-delay 7d."
    if not privacy.secure_aggregation:
        return None
    if members < MIN_COHORT:
        return (
            f"Secure aggregation needs at least {MIN_COHORT} banks, not {members}: with two, each could subtract its "
            "own part from the sum. Add a bank, or --set secure-aggregation=false."
        )
    if round(study.strategy.participation * members) < fewest:
        return f"A masked sum needs {fewest} of the {members} banks, and fewer would be asked. Raise participation."
    if privacy.epsilon and privacy.colluders > (most := most_colluders(members, study.strategy.quorum)):
        return f"Masking among {members} banks withstands {most} colluders. Lower colluders, or raise the quorum."
    return None
