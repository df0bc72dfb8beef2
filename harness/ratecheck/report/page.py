"""The report: one HTML file that needs nothing else."""

from collections import Counter
from dataclasses import dataclass

import jinja2
from markupsafe import Markup

from ratecheck.files import FileKind
from ratecheck.regression.compare import Change, Comparison, Gate, keyed
from ratecheck.report import figures, wording
from ratecheck.report.maths import mathml
from ratecheck.report.plots import plots
from ratecheck.results.document import Document
from ratecheck.results.result import Result, count

PAGE = FileKind("a ratecheck report", rb"\s*<!DOCTYPE html>.{0,500}<title>ratecheck: ")
TYPESET = ("loss", "step")


@dataclass(frozen=True)
class Entry:
    name: str
    result: Result
    comparison: Comparison | None = None

    @property
    def failed(self) -> bool:
        regressed = self.comparison is not None and self.comparison.change is Change.REGRESSION
        return regressed or not self.result.as_expected

    @property
    def old(self) -> Result | None:
        """The baseline's result, if its curve is of the same instance."""
        drawn = self.result.instances > 1
        return self.comparison.old if self.comparison and not drawn else None


def entries(document: Document, gate: Gate | None) -> list[Entry]:
    """With the failures first."""
    found = [
        Entry(key, result, gate.one(key, result) if gate else None)
        for key, result in keyed(document.results).items()
    ]
    return sorted(found, key=lambda entry: not entry.failed)


def _typeset(text: object) -> Markup:
    found = mathml(str(text))
    return Markup(found) if found else Markup("<code>{}</code>").format(text)


def _pictures(entry: Entry) -> list[tuple[str, Markup]]:
    return [(plot.title, Markup(figures.inline(plot))) for plot in plots(entry.result, entry.old)]


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ratecheck.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        typeset=_typeset, pictures=_pictures, wording=wording, count=count, TYPESET=TYPESET
    )
    return environment.get_template(name)


def page(document: Document, gate: Gate | None = None) -> str:
    found, compared = entries(document, gate), gate.all(document.results) if gate else []
    return _template("page.html").render(
        entries=found,
        compared=gate is not None,
        missing=[comparison.key for comparison in compared if comparison.change is Change.MISSING],
        changes=Counter(comparison.change for comparison in compared),
        environment=document.environment,
    )


def fragment(result: Result) -> str:
    """One result, for a notebook."""
    return _template("fragment.html").render(entry=Entry(result.key, result))
