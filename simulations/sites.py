"""Each simulated bank's own folder, with fresh keys and an empty ledger, and what those say after a run."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from client.identity import new_secret, public_keys
from client.institution import Institution
from client.release_log import LEDGER, LOG
from client.site import SYNTHESIS, Site
from shared.plan import Plan
from shared.seeds import stream
from shared.study.privacy import ROW, fewest_survivors
from shared.study.settings import Study
from simulations.engines.flower.cleanup import private_folder
from simulations.results import bank_folder


@contextmanager
def fresh_sites(study: Study, banks: Sequence[Institution], records: Path | None = None) -> Iterator[None]:
    """Keys are thrown away afterwards. Logs and ledgers are moved to `records`, if the run finished."""
    policy = study.policy
    if "allow_single_updates" not in policy.model_fields_set:  # whoever picks the strategy speaks for the banks
        policy = policy.model_copy(update={"allow_single_updates": True})
    if "min_colluders" not in policy.model_fields_set:
        policy = policy.model_copy(update={"min_colluders": 0})
    if "allowed_resources" not in policy.model_fields_set:
        policy = policy.model_copy(update={"allowed_resources": tuple(study.features.resources)})
    if "shared_columns" not in policy.model_fields_set and study.data.shared_entity:
        policy = policy.model_copy(update={"shared_columns": (study.data.shared_entity,)})
    # The key to the signals decides which entities share a bucket, and one seed must give one model.
    secrets = {
        bank.name: stream(study.seed, "secret", bank.name).bytes(32) if study.data.shared_entity else new_secret()
        for bank in banks
    }
    roster = {name: public_keys(secret) for name, secret in secrets.items()}
    with private_folder() as scratch:
        folders = [Path(scratch, bank_folder(number, bank.name)) for number, bank in enumerate(banks, start=1)]
        try:
            for bank, folder in zip(banks, folders, strict=True):
                bank.site = Site.create(folder, policy, study.data, secrets[bank.name], roster)
                if study.privacy.epsilon:
                    bank.site.ledger.create()
            yield
        finally:
            for bank in banks:
                bank.site = None
        for kept in (folder / name for folder in folders for name in (LOG, LEDGER, SYNTHESIS)):
            if records and kept.exists():
                (records / kept.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.move(kept, records / kept.parent.name)


def privacy_record(plan: Plan, banks: Sequence[Institution]) -> dict[str, Any]:
    """Empty for a run with neither masks nor noise. Each epsilon is the largest in any bank's ledger."""
    study, privacy = plan.study, plan.study.privacy
    record: dict[str, Any] = {"secure_aggregation": privacy.secure_aggregation}
    if privacy.secure_aggregation:
        record["fewest_survivors"] = fewest_survivors(len(banks), study.strategy.quorum)
    if plan.budget is None:
        return record if privacy.secure_aggregation else {}
    ledgers = [bank.site.ledger for bank in banks if bank.site]
    return record | {
        "epsilon": max(ledger.epsilon(privacy.delta) for ledger in ledgers),
        "epsilon_own_noise": max(ledger.epsilon(privacy.delta, trusting=False) for ledger in ledgers),
        "delta": privacy.delta,
        "unit": study.data.entities[0] if study.data.entities else ROW,
        "colluders": privacy.colluders if privacy.secure_aggregation else None,
        "noise_multipliers": {name: spend.multiplier for name, spend in plan.budget.spends.items()},
    }
