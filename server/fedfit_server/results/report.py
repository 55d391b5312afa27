"""One HTML file that needs no network: the summary, the plots, and how to repeat the fit."""

import base64
import hashlib
from collections import Counter

from markupsafe import Markup

from fedfit_server.results import plots
from fedfit_server.results.export import study_toml
from fedfit_server.results.layout import templates
from fedfit_server.results.result import Result
from fedfit_server.results.summary import Summary, title


def report(result: Result) -> str:
    from plotly.offline import get_plotlyjs  # slow to import

    script = f"{get_plotlyjs()}\n{templates().get_template('report.js').render()}"
    return (
        templates()
        .get_template("report.html")
        .render(
            result=result,
            title=title(result),
            summary=Summary(result).html(),
            figures=plots.figures(result),
            titles=plots.TITLES,
            config=plots.CONFIG,
            study=study_toml(result.plan.study),
            phases=Counter(round.phase for round in result.rounds),
            script=Markup(script),
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
