"""One self-contained HTML page. Everything put into it is escaped, so users' text stays text."""

from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from shared.reports.charts import Chart


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: list[Chart] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)
    """A header, then the rows."""
    footnote: str = ""
    listing: str = ""
    """Preformatted text, folded away."""


def write_page(path: Path, *, title: str, subtitle: str, findings: list[str], sections: list[Section]) -> None:
    """The first finding is the headline."""
    templates = Environment(loader=PackageLoader("shared.reports", "."), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        title=title, subtitle=subtitle, findings=findings, sections=sections
    )
    path.write_text(page, encoding="utf-8")
