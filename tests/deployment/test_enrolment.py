"""Founding a consortium and joining it, and a member's own answers, with no server running."""

import json
import ssl
import tomllib
from datetime import timedelta

import pandas as pd
import pytest
from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity
from typer.testing import CliRunner

from client.deployment.executor import MemberExecutor
from client.deployment.export import WarmExport, read_export
from client.deployment.member import Member
from fedfraud.cli import app
from server.deployment import certificates
from server.deployment.hub import Hub
from server.deployment.refreshing import next_study
from server.deployment.runs import RunFolder
from shared.deployment.charter import Card, Charter
from shared.errors import InputError
from shared.plan import AGREE, CENSUS
from shared.protocol import VERSION, Refusal, Request
from shared.study.files import override
from shared.tables.mapping import ColumnMapping


def fedfraud(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def hub(tmp_path, monkeypatch, manual, payments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(manual[1])
    payments.to_csv("export.csv", index=False)
    fedfraud("consortium init hub --host localhost --port 1 --study study.toml")
    return Hub.open(tmp_path / "hub")


@pytest.fixture
def join(hub):
    def make(name, options=""):
        fedfraud(f"client init {name} hub/charter.json --name {name} --data export.csv {options}")
        fedfraud(f"consortium add hub {name}/card.json")
        fedfraud(f"client pin {name} hub/charter.json")
        return Member.open(hub.folder.parent / name)

    return make


def test_masking_is_on_and_required_by_default_and_no_public_file_holds_a_secret(hub, join):
    member = join("north")
    assert hub.charter.study.privacy.secure_aggregation and member.policy.require_secure_aggregation
    for path in (hub.folder / "charter.json", member.folder / "card.json"):
        assert "PRIVATE" not in path.read_text() and member.secret.hex() not in path.read_text()
    for path in (member.folder, member.folder / "identity.key", hub.folder, hub.certificates.authority_file):
        assert not path.stat().st_mode & 0o077


def test_an_export_in_its_own_names_units_and_spellings_gives_the_same_rows(join, payments):
    plain = read_export(join("north")).table
    payments["amount"] = (100 * payments.amount).round().astype(int)
    payments["fraud"] = payments.fraud.map({0: "Ö.K.", 1: "Betrug"})
    payments["channel"] = payments.channel.astype(str).replace({"chip": "Karte"})
    # Two columns have each other's names.
    names = {"amount": "Cents", "category": "country", "country": "category"}
    payments.rename(columns=names).to_csv("export.csv", index=False, encoding="cp1252", date_format="%d/%m/%Y %H:%M:%S")
    columns = " ".join(f"--column {theirs}={ours}" for theirs, ours in names.items())
    spelling = "--set encoding=cp1252 --set fraud-labels=Betrug --set normal-labels=Ö.K."
    member = join("south", f"{columns} --unit amount=0.01 {spelling}")
    with (member.folder / "member.toml").open("a") as file:
        file.write('channel = { Karte = "chip" }\n')
    pd.testing.assert_frame_equal(read_export(Member(member.folder)).table, plain)


def test_check_names_each_fault_and_fails(hub, join, payments):
    payments.rename(columns={"amount": "value"}).to_csv("export.csv", index=False)
    join("north", "--max-epsilon 1")
    said = fedfraud("client check north", 1)
    assert "FAILED Data: export.csv has no column for the contract's amount" in said
    assert "FAILED Policy" in said and "FAILED Connection" in said and "ok     Roster" in said


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("consortium init hub --host a --study study.toml", "not empty"),
        ("consortium init new --host https://a --study study.toml", "not a host name"),
        ("consortium init new --host a --study study.toml --listen a;b", "listen"),
        ("consortium init new --host a --study ulb", "must state"),
        ("consortium add hub hub/charter.json", "not a member's card"),
        ("consortium add hub export.csv", "not JSON"),
        ("consortium remove hub nort", "Did you mean 'north'"),
        ("consortium status north", "not a coordinator's folder"),
        ("client init north hub/charter.json --name n --data export.csv", "not empty"),
        ("client init new hub/charter.json --name n --data x --column amont=A", "Did you mean 'amount'"),
        ("client init new hub/charter.json --name n --data x --unit amount=-1", "greater than 0"),
        ("client init new hub/charter.json --name n --data x --column amount=time", "to two"),
        ("client init new hub/charter.json --name n --data x --set max-epsilo=1", "Did you mean 'max-epsilon'"),
        ("client pin north hub/charter.json --fingerprint 12345", "Nothing was pinned"),
        ("client report north", "holds no model"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(hub, join, line, reason):
    join("north")
    with pytest.raises(InputError, match=reason):
        fedfraud(line)
    assert not (hub.folder.parent / "new").exists()


def test_a_removed_member_comes_back_only_with_new_keys_and_keeps_its_ledger(hub, join):
    member = join("north")
    ledger = (member.folder / "ledger.sqlite").stat().st_ino
    fedfraud("consortium remove hub north")
    with pytest.raises(InputError, match="does not list north"):
        fedfraud("client pin north hub/charter.json")
    with pytest.raises(InputError, match="revoked"):
        fedfraud("consortium add hub north/card.json")
    fedfraud("client renew north")
    fedfraud("consortium add hub north/card.json")
    fedfraud(f"client pin north hub/charter.json --fingerprint {hub.charter.fingerprint.upper()}")
    assert (member.folder / "ledger.sqlite").stat().st_ino == ledger


def test_the_fingerprint_covers_roster_authority_and_contract_and_not_the_saving(hub, join, tmp_path):
    seen = [hub.charter.fingerprint]
    join("north")
    for line in ("", "renew hub --authority", "propose hub --study study.toml --set label-delay=9d"):
        line and fedfraud(f"consortium {line}")
        seen.append(hub.charter.fingerprint)
    assert len(set(seen)) == 4
    fedfraud("consortium renew hub")
    mailed = tmp_path / "mailed.json"
    mailed.write_text(json.dumps(json.loads((hub.folder / "charter.json").read_text())), encoding="utf-8-sig")
    assert Charter.read(mailed).fingerprint == seen[-1]


def test_one_key_cannot_stand_for_two_members(hub, join):
    with pytest.raises(InputError, match="same name or keys"):
        hub.add(Card(**dict(join("north").card) | {"name": "south"}))


def test_a_certificate_falls_due_a_month_before_it_expires(hub, monkeypatch):
    assert not hub.certificates.due
    monkeypatch.setattr(certificates, "SERVER_LIFE", timedelta(days=29))
    hub.renew(authority=False)
    assert hub.certificates.due
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(hub.certificates.server_file)


@pytest.fixture
def ask(hub, join):
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    folder = join("north", "--set require-secure-aggregation=false").folder
    executor = MemberExecutor(folder, WarmExport())

    def send(question, *, own_app=True, group="7", **settings):
        study = override(hub.charter.study, {"secure-aggregation": False} | settings)
        group = str(group)
        options = {"columns": list(study.data.columns), "version": VERSION}
        request = Request(question, study.model_dump_json(exclude_none=True), options=options)
        return executor(Message(request.content(), 2, "query", group_id=group), own_app)

    send.member = Member(folder)
    return send


def test_another_app_or_an_unknown_run_is_refused_and_logged(ask):
    assert ask(AGREE, own_app=False).error.reason == Refusal.FOREIGN_APP
    assert ask(AGREE, group="../7").error.reason == Refusal.FOREIGN_APP
    assert ask(CENSUS).error.reason == Refusal.UNKNOWN_REQUEST
    assert all("refused" in entry for entry in ask.member.log.entries())


def test_a_run_is_held_to_the_study_and_the_roster_that_it_began_with(ask, hub, join):
    assert "refusal" in ask(AGREE, group=8, label_delay="1d").content[AGREE]
    assert ask(CENSUS, group=8).error.reason == Refusal.UNKNOWN_REQUEST
    ask(AGREE)
    assert ask(CENSUS, rounds=999).error.reason == ask(AGREE, rounds=999).error.reason == Refusal.UNKNOWN_REQUEST
    join("south")
    ask.member.pin(hub.charter)
    assert ask(CENSUS).error.reason == Refusal.ROSTER


@pytest.mark.parametrize("values", [{"NA": "america"}, {"x": "one", "X": "two"}])
def test_a_mapping_of_values_that_the_reader_cannot_tell_apart_is_refused(hub, values):
    with pytest.raises(InputError, match="cannot map"):
        ColumnMapping(values={"country": values}).check(hub.charter.study.data)


def test_times_counted_from_1970_join_a_contract_of_dates(join, payments):
    dated = read_export(join("north")).table
    payments.assign(time=payments.time.astype("datetime64[ms]").astype(int)).to_csv("export.csv", index=False)
    pd.testing.assert_frame_equal(read_export(join("south", "--set time-unit=millisecond")).table, dated)


def test_no_setting_of_a_run_changes_the_data_or_the_policy(ask, payments):
    payments[:100].to_csv("other.csv", index=False)
    meddling = {"group": 8, "data": "other.csv", "max-epsilon": 100}
    ask(AGREE), ask(AGREE, **meddling)
    assert ask(CENSUS, **meddling).content["arrays"] == ask(CENSUS).content["arrays"]
    policy = ask.member.folder / "policy.toml"
    policy.write_text(policy.read_text().replace("# max-epsilon =", "max-epsilon = 1"))
    assert tomllib.loads(policy.read_text())["max-epsilon"] == 1
    assert ask(CENSUS, **meddling).error.reason == Refusal.EPSILON
    policy.write_text("max-epsilo = 1")
    assert ask(CENSUS).error.reason == Refusal.FAILED


def test_a_changed_export_is_read_when_the_next_run_begins(ask, payments):
    ask(AGREE)
    before = ask(CENSUS).content["arrays"]
    payments[::2].to_csv("export.csv", index=False)
    assert ask(CENSUS).content["arrays"] == before
    ask(AGREE, group="8")
    assert ask(CENSUS, group="8").content["arrays"] != before


def test_a_refresh_after_a_private_run_is_private(hub):
    assert next_study(hub, {}).privacy.epsilon is None
    RunFolder.create(hub, override(hub.charter.study, {"epsilon": 3}, afresh=True))
    assert [next_study(hub, given).privacy.epsilon for given in ({}, {"epsilon": 1})] == [3, 1]
