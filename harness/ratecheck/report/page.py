"""The report: one HTML file that needs nothing else."""

import jinja2
from markupsafe import Markup

from ratecheck.files import FileKind
from ratecheck.regression.compare import Gate
from ratecheck.report import drawing, figures, maths, numbers, overview, wording
from ratecheck.report.overview import Entry, Overview
from ratecheck.report.plots import Plot, plots
from ratecheck.results.document import Document
from ratecheck.results.result import Result

PAGE = FileKind("a ratecheck report", rb"\s*<!DOCTYPE html>.{0,500}<title>ratecheck: ")
TYPESET = ("loss", "step")
PRINTABLE = 60  # characters across; a typeset formula cannot break, so a wider one is printed as text


def _typeset(text: object) -> Markup:
    code = Markup("<code>{}</code>").format(text)
    if not (found := maths.mathml(str(text))):
        return code
    if maths.width(found) <= PRINTABLE:
        return Markup(found)
    return Markup('<span class="screen">{}</span><span class="paper">{}</span>').format(Markup(found), code)


def _picture(plot: Plot) -> Markup:
    return Markup(figures.inline(plot))


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ratecheck.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(typeset=_typeset, prose=maths.prose, TYPESET=TYPESET, wording=wording)
    environment.globals.update(plots=plots, picture=_picture, size=drawing.size, tables=numbers.tables)
    environment.globals.update(anchor=overview.anchor, FORMS=overview.FORMS)
    return environment.get_template(name)


def page(document: Document, gate: Gate | None = None) -> str:
    return _template("page.html").render(view=Overview(document, gate), environment=document.environment)


def fragment(result: Result) -> str:
    """One result, for a notebook."""
    return _template("fragment.html").render(entry=Entry(result.key, result, replay=result.replay))
