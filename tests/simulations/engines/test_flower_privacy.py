from shared.progress import Progress
from simulations.trial import federate


def test_masking_and_the_ledger_work_when_any_actor_may_serve_any_bank(consortium_of):
    consortium = consortium_of(engine="flower", workers=2, secure_aggregation=True, epsilon=2, entities="customer")
    metrics = federate(consortium, Progress()).metrics
    assert not metrics["run"]["absences"]
    assert 1.95 < metrics["privacy"]["epsilon"] <= 2
