"""report.html: one file that needs no network."""

import jinja2

from sojourn.report.facts import headline, row_counts
from sojourn.storage.runs import Run


def render_report(run: Run) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template("page.html").render(
        manifest=run.manifest,
        headline=headline(run, most=12),
        rows=row_counts(run.manifest.rows),
        model=run.model.to_dict(),
    )
