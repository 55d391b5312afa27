"""The dashboard in Chromium. Every test fails on a console error, a dialog or a foreign host."""

import csv
import shlex
import socket
import threading

import pandas as pd
import pytest
import uvicorn
from playwright.sync_api import expect

from fedfit_server.results.result import Result
from tests.dashboard.federation import FORMULA, HOSTILE, SCRIPT, Federation, table
from tests.support import TOKEN, wait_until

POLICY = 'columns = "all"\n[standing_rule]\n'

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    federation = Federation(tmp_path_factory.mktemp("server"))
    server = uvicorn.Server(uvicorn.Config(federation.app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        wait_until(lambda: server.started, "the server")
        federation.url = f"http://127.0.0.1:{listener.getsockname()[1]}/dashboard"
        yield federation
        server.should_exit = True
        thread.join()


def sign_in(visit, hosted, **options):
    page = visit(f"{hosted.url}/login#token={TOKEN}", **options)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert TOKEN not in page.url
    return page


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=f"Download the {name}").click()
    return started.value.path().read_text("utf-8")


def test_from_sign_in_to_download_while_a_site_goes_away_and_returns(visit, services, tmp_path):
    env = {"FEDFIT_SERVER_ADMIN_TOKEN": TOKEN, "FEDFIT_SERVER_HEARTBEAT_SECONDS": "0.5"}
    server = services.add("server", "server", "serve", env=env).start().ready()
    page = visit(f"{server.url}/")
    page.get_by_label("Access token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No sites yet")).to_be_visible()

    for seed, name in enumerate(("north", "south")):
        pd.DataFrame(table(seed, 1000)).to_csv(tmp_path / f"{name}.csv", index=False)
        page.get_by_role("link", name="Invite a site").click()
        page.get_by_label("Site name").fill(name)
        page.keyboard.press("Enter")
        enrolment = shlex.split(page.locator("#command").inner_text())[-4:]
        south = services.site(name, f"stays={name}.csv", *enrolment, policy=POLICY)
        page.get_by_role("link", name="Done").click()
    expect(page.locator("#sites .online")).to_have_count(2)
    expect(page.locator("#site-south")).to_contain_text("stays")
    south.kill()
    expect(page.locator("#site-south .state")).to_have_text("Away")

    page.get_by_role("link", name="New study").first.click()
    for column in ("y", "x", FORMULA):
        page.get_by_role("button", name=f"{column} number", exact=True).click()
    page.get_by_label("Quantile: the median").check()
    page.get_by_label("Quantiles", exact=True).fill("0.9")
    page.get_by_role("button", name="Start the study").click()
    expect(page.locator("#waiting")).to_contain_text("south is away")
    page.evaluate("window.sameDocument = true")
    south.start()
    expect(page.locator("#state")).to_have_text("Converged")
    expect(page.locator("#waiting")).to_have_count(0)
    expect(page.locator("#plot-coefficients .point")).to_have_count(2)
    assert page.evaluate("window.sameDocument")

    model = Result.from_json(download(page, "model"))
    expect(page.locator("#rounds tbody tr")).to_have_count(len(model.rounds))
    assert model.guarded and model.rows == 2000
    assert model.estimates[0].coef == pytest.approx([1, 3], abs=0.3)
    rows = list(csv.DictReader(download(page, "CSV").splitlines()))
    assert [float(row["estimate"]) for row in rows[1:]] == model.estimates[0].coef.tolist()
    assert "fedfit report" in download(page, "report")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#site-south .state")).to_have_text("Online")


def test_rounds_arrive_without_a_reload_or_a_loss_of_focus(visit, hosted):
    gate = hosted.links[0]
    gate.allowed = 2
    page = sign_in(visit, hosted)
    page.goto(f"{hosted.url}/runs/{hosted.submit(quantile=0.9)}")
    rounds, cancel = page.locator("#rounds tbody tr"), page.get_by_role("button", name="Cancel")
    expect(rounds).to_have_count(2)
    cancel.focus()
    gate.allowed = 4
    expect(rounds).to_have_count(6)
    expect(page.locator("#plot-convergence .point").first).to_be_visible()
    expect(cancel).to_be_focused()
    gate.allowed = float("inf")
    expect(page.locator("#state")).to_have_text("Converged")
    expect(page.locator("#summary")).to_contain_text("std err")


def test_hostile_names_stay_text_in_pages_plots_and_the_report(visit, hosted):
    matrix = {"response": "y", "observation": "day", "rows": "hour", "columns": [SCRIPT, FORMULA]}
    flat = hosted.fit(name=SCRIPT, formula=HOSTILE, quantile=[0.5, 0.9])
    long = hosted.fit(name=FORMULA, dataset="long", formula=None, matrix=matrix)
    page = sign_in(visit, hosted)
    expect(page.locator("#sites tbody th")).to_have_text([SCRIPT, FORMULA])
    page.goto(f"{hosted.url}/runs")
    for name in (SCRIPT, FORMULA):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare").click()
    for id in (flat, long):
        for name in (SCRIPT, FORMULA):
            expect(page.locator(f"#plot-{id} svg text", has_text=name)).to_have_count(1)

    page.goto(f"{hosted.url}/runs/{flat}")
    expect(page.locator("h1")).to_have_text(SCRIPT)
    expect(page.locator("#plot-quantiles svg text", has_text=SCRIPT)).to_have_count(1)
    page.locator("#plot-coefficients .point").nth(1).hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(SCRIPT)

    report = download(page, "report")
    page.goto("about:blank")
    page.set_content(report)
    expect(page.locator("h1")).to_contain_text(SCRIPT)
    expect(page.locator("#coefficients svg text", has_text=SCRIPT)).to_have_count(1)


def test_pages_fit_a_narrow_screen_and_the_theme_is_remembered(visit, hosted):
    id = hosted.fit(name="long" * 40, formula=HOSTILE)
    page = sign_in(visit, hosted, viewport={"width": 360, "height": 700}, color_scheme="dark")
    body = page.locator("body")
    dark = body.evaluate("body => getComputedStyle(body).backgroundColor")
    page.get_by_role("button", name="Switch between light and dark").press("Enter")
    for path in ("/", "/runs", f"/runs/{id}", "/studies/new"):
        page.goto(hosted.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        expect(body).not_to_have_css("background-color", dark)
