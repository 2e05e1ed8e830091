"""`fedfraud client check`: what would stop this member in a run, found before there is one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx
import numpy as np
from cryptography import x509

from client import policy
from client.deployment.export import read_export
from client.deployment.fleet import Fleet, unreachable
from client.deployment.member import Member
from client.privacy.ledger import Limits, OverBudgetError
from client.site import KEY, POLICY
from client.split import PARTS, Part, labels_of, split_rows
from shared.errors import FedfraudError, InputError, RunError
from shared.plan import plan_for
from shared.protocol import Refusal
from shared.tables.times import spell


@dataclass(frozen=True)
class Finding:
    subject: str
    passed: bool
    text: str


def check(member: Member) -> Iterator[Finding]:
    checks: dict[str, Callable[[Member], str]] = {
        "Data": _data,
        "Roster": _roster,
        "Policy": _policy,
        "Certificate": _certificate,
        "Connection": _connection,
    }
    for subject, test in checks.items():
        try:
            yield Finding(subject, True, test(member))
        except FedfraudError as error:
            yield Finding(subject, False, str(error))


def _data(member: Member) -> str:
    """The dates and the median amount are shown, since only a person can see that a unit is wrong."""
    table, study, contract = read_export(member).table, member.charter.study, member.contract
    parts, labels = split_rows(table, study, member.settings.name), labels_of(table, study)
    said = f"{len(table):,} rows"
    if contract.time:
        said += f" from {spell(table[contract.time].min(), contract)} to {spell(table[contract.time].max(), contract)}"
    if contract.amount:
        said += f", with a median {contract.amount} of {table[contract.amount].median():,.6g}"
    known = {part: (parts == part) & np.isfinite(labels) for part in PARTS}
    if not known[Part.TRAIN].any():
        raise InputError(f"{said}, and none is a labelled row of the study's training period.")
    counts = (f"{part.name.lower()} {rows.sum():,} ({labels[rows].sum():,.0f})" for part, rows in known.items())
    return f"{said}. Labelled rows (frauds): {', '.join(counts)}."


def _roster(member: Member) -> str:
    names = ", ".join(sorted(member.roster))
    if (member.folder / KEY).stat().st_mode & 0o077:
        raise InputError(f"Other users can read our key. Run: chmod 600 {member.folder / KEY}")
    return f"{names}. The charter's fingerprint is {member.charter.fingerprint}."


def _policy(member: Member) -> str:
    study, own = member.charter.study, member.policy
    refusal, spent = policy.refusal(member, study), member.ledger.epsilon(own.max_delta)
    if not refusal and (budget := plan_for(study.for_members()).budget):
        try:
            member.ledger.check_room("next/", budget.whole_run, Limits.of(study.privacy, own))
        except OverBudgetError:
            refusal = Refusal.BUDGET
    if refusal:
        raise InputError(f"This member would refuse the charter's study: {refusal}. See {member.folder / POLICY}.")
    noise = f"epsilon {study.privacy.epsilon:g}" if study.privacy.epsilon else "no noise"
    masks = "masked" if study.privacy.secure_aggregation else "not masked"
    return f"It allows the charter's study ({masks}, {noise}). Epsilon spent so far: {spent:.3g}."


def _certificate(member: Member) -> str:
    until = x509.load_pem_x509_certificate(member.charter.authority.encode()).not_valid_after_utc
    if until < datetime.now(UTC):
        raise InputError(f"The pinned authority expired on {until:%Y-%m-%d}. Ask the coordinator for a new charter.")
    return f"The pinned authority is good until {until:%Y-%m-%d}."


def _connection(member: Member) -> str:
    try:
        Fleet(member).identify()
    except httpx.HTTPError as error:
        raise RunError(unreachable(member, error)) from None
    return f"{member.charter.address} has a certificate from that authority, and admits our key."
