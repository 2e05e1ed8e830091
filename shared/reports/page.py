"""One self-contained HTML page. Everything put into it is escaped, so users' text stays text."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from shared.reports.charts import Chart


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: list["Chart"] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)
    """A header, then the rows."""
    footnote: str = ""
    listing: str = ""
    """Preformatted text, folded away."""


def write_page(path: Path, **parts: Any) -> None:
    path.write_text(render_page(**parts), encoding="utf-8")


def render_page(*, title: str, subtitle: str, findings: list[str], sections: list[Section]) -> str:
    """The first finding is the headline."""
    templates = Environment(loader=PackageLoader("shared.reports", "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(
        title=title, subtitle=subtitle, findings=findings, sections=sections
    )
