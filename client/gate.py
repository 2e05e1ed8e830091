"""The gate that every reply passes on its way out of the institution. It is a Flower mod.

An answer is held to the policy, charged and noised, held to its declaration, masked, and logged, in that order.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict

from client import masking, policy, signals
from client.privacy import randomness
from client.privacy.ledger import Limits, OverBudgetError
from client.site import Site
from shared.errors import InputError
from shared.masking.masks import CONFIRM, MASKING, OFFER, UNMASK, digest, roster_digest
from shared.plan import AGREE, PUBLISH, check_update
from shared.protocol import VERSION, Refusal, RefusedError, Request, from_record, payload_bytes, to_record
from shared.signals.periods import KEY_OFFER, KEY_TAKE, TABLE
from shared.sums.release import Arrays, ReleaseError

log = logging.getLogger("fedfraud.client")

_REFUSED = 0  # Flower's code for an error of no particular kind
_OF_SIGNALS = (KEY_OFFER, KEY_TAKE, TABLE)
_DATALESS = (OFFER, CONFIRM, UNMASK, PUBLISH, *_OF_SIGNALS)

Next = Callable[[Message, Context], Message]


@dataclass(frozen=True)
class Gate:
    site_of: Callable[[Context], Site | None]
    """Only a run inside one institution, such as training alone, has no site."""

    def __call__(self, message: Message, context: Context, call_next: Next) -> Message:
        """Let out the declared arrays in fixed point, or one fixed phrase. The reply is built afresh here."""
        site, entry = self.site_of(context), {"run": context.run_id, "what": "a request"}
        try:
            content = _Passage(site, message, context, call_next, entry).content()
            if site:
                site.log.append(**entry, bytes=payload_bytes(content))
            return Message(content, reply_to=message)
        except RefusedError as error:
            refusal = Refusal(error.args[0])
        except OverBudgetError:
            refusal = Refusal.BUDGET
        except ReleaseError as error:
            log.warning("An answer was held back: %s.", error)
            refusal = Refusal.BAD_ANSWER
        except InputError as error:
            log.error("%s", error)
            refusal = Refusal.FAILED
        except Exception:
            log.exception("A request failed.")
            refusal = Refusal.FAILED
        return refuse(message, refusal, site, entry)


def refuse(message: Message, refusal: Refusal, site: Site | None, entry: dict[str, Any]) -> Message:
    try:
        if site:
            site.log.append(**entry, refused=refusal.value)
    except OSError:
        log.exception("A refusal could not be logged.")
    return Message(Error(_REFUSED, refusal.value), reply_to=message)


class _Passage:
    """One request's way through the gate. It adds what it learns to the log's `entry`."""

    def __init__(
        self, site: Site | None, message: Message, context: Context, call_next: Next, entry: dict[str, Any]
    ) -> None:
        self._site, self._context, self._entry = site, context, entry
        self._ask = lambda: call_next(message, context).content
        self._said: Any = message.content.config_records.get(MASKING, {})
        try:
            self._request = request = Request.read(message.content)
            if request.question != AGREE and request.question not in (*_DATALESS, *request.plan.releases):
                raise KeyError(request.question)
        except (KeyError, ValueError) as error:
            raise RefusedError(Refusal.UNKNOWN_REQUEST) from error
        entry["what"] = request.question

    @property
    def _own(self) -> Site:
        assert self._site is not None
        return self._site

    @property
    def _state(self) -> ConfigRecord:
        return self._context.state.config_records.setdefault(MASKING, ConfigRecord())

    def content(self) -> RecordDict:
        request = self._request
        if request.question == AGREE:
            return RecordDict({AGREE: ConfigRecord(self._agreement())})
        if refusal := self._objection():
            raise RefusedError(refusal)
        if request.question == PUBLISH:
            self._ask()
            return RecordDict()
        if request.question in _OF_SIGNALS:
            return RecordDict({MASKING: ConfigRecord(signals.dataless_step(self._own, request))})
        steps = {OFFER: masking.Masker.offer, CONFIRM: masking.Masker.confirm, UNMASK: masking.Masker.unmask}
        if request.question in steps:
            return RecordDict({MASKING: ConfigRecord(steps[request.question](self._masker(), self._said))})

        masked = request.plan.study.privacy.secure_aggregation
        fixed = self._fixed_point()
        self._entry |= {"shapes": {name: array.shape for name, array in fixed.items()}, "masked": masked}
        if not masked:
            return RecordDict({"arrays": to_record(fixed)})
        vector, offer = self._masker().mask(fixed, self._said)
        return RecordDict({"arrays": to_record({"masked": vector}), MASKING: ConfigRecord(offer)})

    def _agreement(self) -> dict[str, Any]:
        """The member's name, its version, which of the contract's columns it has, and whether it will take part."""
        said: Any = self._ask().config_records[AGREE]
        fields = {"member": str(said["member"]), "version": VERSION, "has": list(map(bool, said["has"]))}
        if self._request.options.get("version") != VERSION:  # then its study may not even parse here
            return fields
        plan, refusal = self._request.plan, self._objection()
        if "roster" in (options := self._request.options) and options["roster"] != roster_digest(self._own.roster):
            refusal = Refusal.ROSTER
        if plan.budget and not refusal:
            try:
                self._own.ledger.check_room(self._run, plan.budget.whole_run, self._limits)
            except OverBudgetError:
                refusal = Refusal.BUDGET
        if refusal:
            self._entry["refused"] = refusal.value
            return fields | {"refusal": refusal.value}
        return fields | ({"nonce": masking.join(self._state)} if plan.study.privacy.secure_aggregation else {})

    def _objection(self) -> Refusal | None:
        return policy.refusal(self._site, self._request.plan.study) if self._site else None

    def _masker(self) -> masking.Masker:
        return masking.Masker(self._own.identity, self._state, self._request)

    @property
    def _run(self) -> str:
        """The study is part of a run's name, since it decides which releases are about different units."""
        return f"{self._context.run_id}/{digest(self._request.study).hex()[:32]}"

    @property
    def _limits(self) -> Limits:
        return Limits.of(self._request.plan.study.privacy, self._own.policy)

    def _answer(self) -> Arrays:
        return from_record(self._ask().array_records["arrays"])

    def _fixed_point(self) -> Arrays:
        release, budget = self._request.release, self._request.plan.budget
        if budget is None:
            fixed = release.to_fixed_point(self._answer())
            check_update(release, fixed)
            return fixed
        # Charged before the rows are touched, so that not even a failure comes free.
        members = self._own.identity.members
        spend, noise = budget.spends[release.name], budget.member_noise(release, members)
        self._entry["epsilon"] = self._own.ledger.charge(
            self._run, spend, sharers=budget.sharers(members), limits=self._limits
        )
        # Values are forced into range and never refused, since a refusal would say something about the rows.
        limit = {name: declared.limit for name, declared in release.arrays.items()}
        return release.to_fixed_point(
            {
                name: np.clip(
                    np.nan_to_num(values) + noise * randomness.gaussian(values.shape), -limit[name], limit[name]
                )
                for name, values in self._answer().items()
            }
        )
