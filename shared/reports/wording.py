"""Figures as a reader sees them."""

from pathlib import Path
from typing import Any

from shared.study.privacy import ROW
from shared.study.settings import Study

METRICS_FORMAT = 1
MODELS = {"alone": "Each bank alone", "federated": "Federated", "pooled": "Pooled rows"}
_KINDS = {"xgboost": "XGBoost", "network": "network", "none": "none"}


def shown(value: float | None, form: str = ".3f") -> str:
    return "undefined" if value is None else format(value, form)


def comparison_table(metrics: dict[str, Any], study: Study) -> list[list[str]]:
    """A header and a row for each figure, with a column for each model in `metrics`."""
    if not study.data.label:
        return [["On the held-out rows", "Federated"], ["Alerts", f"{metrics['federated']['alerts']:,}"]]
    budget = f"top {100 * study.evaluation.alert_budget:g}%"
    lines = [
        ("Average precision", "average_precision", ".3f"),
        ("AUROC", "roc_auc", ".3f"),
        ("Precision", "precision", ".3f"),
        ("Recall", "recall", ".3f"),
        ("F1", "f1", ".3f"),
        ("False-positive rate", "false_positive_rate", ".3%"),
        (f"Frauds caught in {budget}", "budget_frauds_caught", ",.0f"),
    ]
    if study.data.amount:
        lines.append((f"Money caught in {budget}", "budget_money_caught", ",.0f"))
    titles = MODELS
    if study.data.shared_entity:
        titles = {
            "alone": MODELS["alone"],
            "without_signals": "Federated",
            "federated": "With signals",
            "pooled": MODELS["pooled"],
        }
    models = [name for name in titles if name in metrics]
    rows = [[title, *(shown(metrics[name][key], form) for name in models)] for title, key, form in lines]
    for row, (_, key, form) in zip(rows, lines, strict=True):
        if interval := metrics.get("intervals", {}).get(key):
            row[1 + models.index("federated")] += f" ({interval[0]:{form}} to {interval[1]:{form}})"
    if "pooled" in metrics:
        rows.append(
            ["Model", "best of two", *[study.detector.name] * (len(models) - 2), _KINDS[metrics["pooled"]["model"]]]
        )
    return [["On the test rows", *(titles[name] for name in models)], *rows]


def source_name(study: Study) -> str:
    return Path(study.simulation.data).name if study.simulation.data else "Generated data"


def data_sentence(metrics: dict[str, Any], study: Study) -> str:
    figures, banks = metrics["federated"], metrics["run"]["members"]
    source = f"{source_name(study)}, {banks} simulated bank{'s' * (banks != 1)}."
    if not study.data.label:
        return f"{source} {figures['test_rows']:,} rows were held out."
    worth = f" worth {figures['test_fraud_money']:,.0f}" if figures["test_fraud_money"] else ""
    return f"{source} The {figures['test_rows']:,} test rows hold {figures['test_frauds']:,} frauds{worth}."


def stated_privacy(study: Study) -> dict[str, Any]:
    """What the study promises. Only a simulation can read every ledger to see what was spent."""
    privacy: dict[str, Any] = {"secure_aggregation": study.privacy.secure_aggregation}
    if study.privacy.epsilon:
        privacy |= study.privacy.model_dump(include={"epsilon", "delta", "colluders"})
        privacy["unit"] = study.data.entities[0] if study.data.entities else ROW
    return privacy


def privacy_statement(metrics: dict[str, Any]) -> list[str]:
    privacy = metrics.get("privacy", {})
    said = [
        "Answers were masked, so the coordinator saw only their sums."
        if privacy.get("secure_aggregation")
        else "Answers were not masked, so the coordinator could see each bank's own."
    ]
    if "epsilon" not in privacy:
        return [
            *said,
            "No rows left a bank, but no noise was added, so the model and the sums may reveal something of them.",
        ]
    said.append(
        f"All that left a bank is differentially private for each {privacy['unit']}, "
        f"with epsilon {privacy['epsilon']:.3g} at delta {privacy['delta']:g}."
    )
    if privacy["secure_aggregation"]:
        said.append(
            "The banks shared the noise, which assumes that the masking holds and that at most "
            f"{privacy['colluders']} of them side with the coordinator."
        )
    if "epsilon_own_noise" not in privacy:  # only a simulation can read every bank's ledger and rows
        return said
    if privacy["secure_aggregation"]:
        said.append(f"On a bank's own noise alone, epsilon is {privacy['epsilon_own_noise']:.3g}.")
    return [*said, "The figures shown here were measured on the rows, as only a simulation can, and are not covered."]
