"""The README's commands as typed, and the links between pages."""

import json
import re
from pathlib import Path

import pytest

from shared.progress import Progress
from shared.study.files import load_study
from simulations.generators import transactions
from simulations.studies import ready_studies
from simulations.sweeps.grid import expand

PROJECT = Path(__file__).parents[1]


def test_the_readmes_commands(command, monkeypatch, tmp_path):
    monkeypatch.setattr(transactions, "ROWS", 8_000)  # the same commands, on less data
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (PROJECT / "README.md").read_text(), re.S))
    lines = [line.partition("#")[0] for line in blocks.replace("\\\n", "").splitlines() if line.startswith("fedfraud ")]
    assert len(lines) == 4
    for line in lines:
        status, said = command(line.removeprefix("fedfraud "))
        assert status == 0, said
    assert json.loads((tmp_path / "runs" / "mine" / "metrics.json").read_text())["federated"]["roc_auc"] > 0.7
    assert "reason_1" in (tmp_path / "scores.csv").read_text()


@pytest.mark.parametrize("name", ready_studies())
def test_every_ready_study_loads_and_each_variant_is_valid(name):
    study = load_study(ready_studies()[name])
    if study.sweep.vary or study.sweep.variants:
        assert len({run.study.model_dump_json() for run in expand(study, Progress())}) > 1
    assert f"`{name}`" in "".join(page.read_text() for page in PROJECT.glob("docs/*.md"))


def test_every_link_between_pages_leads_somewhere():
    for page in (*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], (page.name, anchor)
