"""Which of a study's columns are financial, which non-financial, and which are standard line items."""

from collections.abc import Iterable

from shared.errors import InputError, suggestion
from shared.study.settings import Study
from shared.study.statements import INDICATORS, ITEMS
from shared.tables.cells import loose


class StatementColumns:
    def __init__(self, study: Study) -> None:
        contract, settings = study.data, study.statements
        numeric, ignored = {loose(name): name for name in contract.numeric}, set(map(loose, contract.ignore))

        def named(names: Iterable[str], setting: str) -> list[str]:
            for name in names:
                if loose(name) not in numeric.keys() | ignored:
                    raise InputError(
                        f"{setting} names {name!r}, which is no numeric column. {suggestion(name, contract.numeric)}"
                    )
            return [numeric[loose(name)] for name in names if loose(name) in numeric]

        standard = [numeric[loose(name)] for name in INDICATORS if loose(name) in numeric]
        indicators = list(dict.fromkeys(standard + named(settings.indicators, "indicators")))
        seen = settings.modalities
        self.financial = [name for name in contract.numeric if name not in indicators] * ("financial" in seen)
        self.indicators = indicators * ("non-financial" in seen)
        # Only an age means the same in every year.
        self.dates = list(contract.dates) * ("non-financial" in seen and contract.time is not None)
        self.text = list(contract.text)
        self.ready = set(named(settings.ratios, "ratios"))
        named(settings.items.values(), "items")
        columns = {item: numeric.get(loose(settings.items.get(item, item))) for item in ITEMS}
        self.items = {item: self.financial.index(name) for item, name in columns.items() if name in self.financial}
        """The place among the financial columns of each standard item that the table has."""

    @property
    def indicator_names(self) -> list[str]:
        return self.indicators + [f"years since {name}" for name in self.dates]
