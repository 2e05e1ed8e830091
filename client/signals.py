"""A member's part in consortium signals: agreeing the key, counting its rows, and keeping the totals."""

from typing import Any

import numpy as np
import pandas as pd
from cryptography.exceptions import InvalidSignature, InvalidTag

from client.privacy.units import capped, row_draws, unit_numbers
from client.site import Site
from shared.masking.masks import derive, digest, roster_digest
from shared.protocol import Refusal, RefusedError, Request, unpack_facts
from shared.signals.periods import KEY_OFFER, KEY_TAKE, Periods
from shared.signals.table import CELLS, SignalTable, buckets_of, keep_key, read_key
from shared.study.settings import Study
from shared.sums.release import Arrays

_OWN_ROSTER = "roster"


def dataless_step(site: Site, request: Request) -> dict[str, Any]:
    """The three questions that read no row."""
    if not request.plan.study.data.shared_entity:
        raise RefusedError(Refusal.UNKNOWN_REQUEST)
    try:
        return {KEY_OFFER: _offer, KEY_TAKE: _take}.get(request.question, _keep_table)(site, request)
    except (InvalidSignature, InvalidTag, LookupError, TypeError, ValueError) as error:
        raise RefusedError(Refusal.UNSAFE_MASKING) from error


def _about(site: Site, sender: int, recipient: int) -> bytes:
    return digest("signal key", roster_digest(site.roster), sender, recipient)


def _offer(site: Site, request: Request) -> dict[str, Any]:
    """Our part follows from our secret and the roster. So the key is the same every day, until a member leaves."""
    me, part = site.identity, derive(site.secret, b"signal key " + roster_digest(site.roster))
    sealed = [me.seal(peer, part, _about(site, me.number, peer)) for peer in range(me.members)]
    return {
        "sealed": sealed,
        "signatures": [me.sign(digest(_about(site, me.number, peer), each)) for peer, each in enumerate(sealed)],
    }


def _take(site: Site, request: Request) -> dict[str, Any]:
    me, said, parts = site.identity, request.options, []
    for peer, sealed, signature in zip(range(me.members), said["sealed"], said["signatures"], strict=True):
        me.verify(peer, signature, digest(about := _about(site, peer, me.number), sealed))
        parts.append(me.unseal(peer, sealed, about))
    keep_key(site.signals, digest("signal key", *parts))
    (site.signals / _OWN_ROSTER).write_bytes(roster_digest(site.roster))
    return {}


def _current_key(site: Site) -> bytes:
    """A key that a former member still holds is never used for new counts."""
    key, agreed = read_key(site.signals), site.signals / _OWN_ROSTER
    if key is None or not agreed.exists() or agreed.read_bytes() != roster_digest(site.roster):
        raise RefusedError(Refusal.NO_SIGNALS)
    return key


def _keep_table(site: Site, request: Request) -> dict[str, Any]:
    study, sent = request.plan.study, unpack_facts(request.facts)
    periods, cells = Periods(study), {name: sent[name].astype(np.int64, casting="safe") for name in CELLS}
    inside = (cells["period"] >= periods.summed.start) & (cells["period"] < periods.summed.stop)
    if (
        {each.shape for each in cells.values()} != {(len(inside),)}
        or not inside.all()
        or min(cells[name].min(initial=0) for name in CELLS[1:]) < 0
    ):
        raise ValueError("The table is not of the study's periods.")
    key, held = _current_key(site), SignalTable.load(site.signals, study)
    table = held.joined(cells, periods.summed) if held else SignalTable(key, cells, periods.summed)
    table.save(site.signals, study)
    return {}


def held_table(site: Site | None, study: Study) -> SignalTable:
    """For training, which needs all of the study's periods."""
    table, summed = site and SignalTable.load(site.signals, study), Periods(study).summed
    if not table or summed.start < table.periods.start or summed.stop > table.periods.stop:
        raise RefusedError(Refusal.NO_SIGNALS)
    return table


def own_counts(table: pd.DataFrame, site: Site | None, request: Request) -> Arrays:
    """Our rows of the table, for the periods that start at the request's `first`."""
    study, first = request.plan.study, request.options["first"]
    contract, periods = study.data, Periods(study)
    if site is None or first not in periods.asks:
        raise RefusedError(Refusal.UNKNOWN_REQUEST)
    key, asked = _current_key(site), min(periods.at_a_time, periods.summed.stop - first)
    paid = np.floor(table[contract.time].to_numpy() / periods.seconds + 1e-9).astype(np.int64) - first
    places = {"payments": paid, "frauds": np.where(table[contract.label] == 1, paid + periods.lag, -1)}
    counted = {
        name: (place >= 0) & (place < asked) & table[contract.shared_entity].notna().to_numpy()
        for name, place in places.items()
    }
    rows = np.flatnonzero(counted["payments"] | counted["frauds"])
    if study.privacy.epsilon and contract.entities:
        own = table.iloc[rows]
        rows = capped(
            {"row": rows, "unit": unit_numbers(own, study), "draw": row_draws(own, study)},
            study.privacy.rows_per_entity,
        )["row"]
    buckets = buckets_of(table[contract.shared_entity].iloc[rows].cat.remove_unused_categories(), key, periods.buckets)
    return {
        name: np.bincount(
            (place[rows] * periods.buckets + buckets)[counted[name][rows]],
            minlength=periods.at_a_time * periods.buckets,
        ).reshape(-1, periods.buckets)
        for name, place in places.items()
    }
