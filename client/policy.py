"""Holding a run to the institution's policy. Each refusal follows from the study, never from the rows."""

from client.site import Site
from shared.protocol import Refusal
from shared.study.privacy import fewest_survivors
from shared.study.settings import Study


def refusal(site: Site, study: Study) -> Refusal | None:
    policy, privacy = site.policy, study.privacy
    budgets = [limit for limit in (policy.max_epsilon, policy.total_epsilon) if limit is not None]
    shares_noise = privacy.epsilon is not None and privacy.secure_aggregation
    broken = {
        # The contract says which column is the label and which the unit of privacy.
        Refusal.CONTRACT: study.data != site.contract,
        Refusal.DETECTOR: policy.allowed_detectors and study.detector.name not in policy.allowed_detectors,
        Refusal.RESOURCE: study.features.resources - set(policy.allowed_resources),
        Refusal.SHARED_COLUMN: study.data.shared_entity and study.data.shared_entity not in policy.shared_columns,
        Refusal.UNMASKED: policy.require_secure_aggregation and not privacy.secure_aggregation,
        Refusal.SINGLE_UPDATES: study.strategy.needs_single_updates and not policy.allow_single_updates,
        Refusal.EPSILON: budgets
        and (privacy.epsilon is None or privacy.epsilon > min(budgets) or privacy.delta > policy.max_delta),
        Refusal.COLLUDERS: shares_noise and privacy.colluders < policy.min_colluders,
        # Others would unmask a smaller sum that holds our answer, so declining later would be too late.
        Refusal.COHORT: privacy.secure_aggregation
        and fewest_survivors(site.identity.members, study.strategy.quorum) < policy.min_cohort,
    }
    return next((reason for reason, applies in broken.items() if applies), None)
