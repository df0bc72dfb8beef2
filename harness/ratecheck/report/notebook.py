"""Lets a notebook show a result with its plots. The package imports this with any of its public names."""

from ratecheck.results.result import Result


def _as_html(result: Result) -> str:
    from ratecheck.report.page import fragment

    return fragment(result)


Result.show_with(_as_html)
