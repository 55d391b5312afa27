"""One HTML file that needs no network: the summary, the plots, and how to repeat the fit."""

import base64
import hashlib
from collections import Counter

import tomli_w
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from fedfit_server.results import plots
from fedfit_server.results.layout import templates
from fedfit_server.results.result import Result
from fedfit_server.results.summary import Summary, title


def report(result: Result) -> str:
    script = f"{get_plotlyjs()}\n{templates().get_template('report.js').render()}"
    settings = result.plan.study.model_dump(mode="json")
    settings["penalty"] = result.plan.study.penalty or "none"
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
            study=tomli_w.dumps({k: v for k, v in settings.items() if v is not None}),
            phases=Counter(round.phase for round in result.rounds),
            script=Markup(script),
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
