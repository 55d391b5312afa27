"""The steward's page of a served site: who gets in, and what a steward does there."""

import html
import json
import re
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from itertools import count
from urllib.parse import urlsplit

import httpx
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit_client.privacy.audit import AuditLog, Verification
from fedfit_client.privacy.steward import steward
from fedfit_client.service.credentials import LINK_MINUTES, Credentials
from fedfit_common.errors import Pending, Refused
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.privacy.helpers import table
from tests.support import TOKEN, environment

SCRIPT = "<img src=x onerror=alert(1)>"
POLICY = f'columns = ["y", "a", "b", "c", "age", "{SCRIPT}"]'
DEFAULT = {"FEDFIT_SITE_PAGE": ""}

numbers = count()


@pytest.fixture(scope="module")
def site(module_services):
    ages = ["about 50", *range(299)]
    frame = pd.DataFrame(table(300, age=ages, surname="Doe")).assign(**{SCRIPT: range(300)})
    frame.to_csv(module_services.folder / "stays.csv", index=False)
    frame.to_csv(module_services.folder / "later.csv", index=False)
    return module_services.site("north", "stays.csv", "later.csv", "--page", policy=POLICY).ready()


def command(site, *arguments):
    return CliRunner().invoke(app, ["site", *arguments, "--state", str(site.state)])


def link(site):
    return command(site, "page").stdout.strip()


class Browser(httpx.Client):
    """Holds a fresh link, and has not followed it yet."""

    def __init__(self, site):
        self.home, self.token = link(site).split("/login#token=")
        self.origin = self.home.rpartition("/")[0]
        super().__init__(base_url=self.home, follow_redirects=True, trust_env=False, timeout=60)

    def send_form(self, path, headers=None, **fields):
        return self.post(path, data=fields, headers={"Origin": self.origin} | (headers or {}))

    def enters(self, token=None, headers=None):
        page = self.send_form("/login", headers, token=token or self.token)
        if found := re.search('name="csrf" value="(.+?)"', page.text):
            self.csrf = found[1]
        return bool(found)


@pytest.fixture
def stranger(site):
    with Browser(site) as browser:
        yield browser


@pytest.fixture
def inside(stranger):
    assert stranger.enters()
    return stranger


def run(site, **study):
    with closing(RestLink("north", site.url, TOKEN)) as link:
        study = {"formula": "y ~ a + b", "loss": "squared", "dataset": "stays"} | study
        return fit(Federation([link]), Study.parse(study))


def propose(site, **study):
    with pytest.raises(Pending) as pending:
        run(site, **{"name": f"Study {next(numbers)}"} | study)
    return re.search(r"approve (\w+)", str(pending.value))[1]


def decision(site, id):
    with steward(site.state) as record:
        return record.approvals.find(id).decision


def test_a_link_works_once_and_no_other_token_signs_in(site, stranger):
    api_token = command(site, "token", "create", "analyst").stdout.strip()
    for token in (TOKEN, api_token):
        assert not stranger.enters(token)
        page = stranger.get("/data", headers={"Authorization": f"Bearer {token}"})
        assert page.url.path.endswith("/login")
    bearer = {"Authorization": f"Bearer {stranger.token}"}
    assert stranger.get(f"{site.url}/v1/status", headers=bearer).status_code == 401
    assert stranger.enters()
    assert [*Verification(site.state)][-1]["event"] == "signed in"
    assert "Sign in" in stranger.send_form("/logout", csrf=stranger.csrf).text
    assert not stranger.enters()
    secret_path = urlsplit(stranger.home).path
    assert stranger.token not in site.log + (site.state / "credentials.json").read_text()
    assert "fedfit site page --state" in site.log and secret_path not in site.log


def test_a_link_expires_and_a_newer_one_replaces_it(site, stranger):
    with Browser(site) as newer, closing(AuditLog(site.state)) as audit:
        assert not stranger.enters()
        with Credentials(site.state, audit).edit() as stored:
            stored.link.created -= timedelta(minutes=LINK_MINUTES)
        assert not newer.enters()


def test_nothing_shows_or_changes_before_sign_in(site, stranger):
    id = propose(site)
    for path in ("/", "/studies", f"/studies/{id}", "/audit", "/audit/verify", "/data"):
        assert stranger.get(path).url.path.endswith("/login")
    stranger.send_form(f"/studies/{id}/approve", days="90")
    assert decision(site, id) == "waiting"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.example:80", "Origin": "http://localhost.example:80"},
        {"Origin": "https://proxy.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=unknown"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_names_other_sites_and_proxies_are_turned_away(stranger, headers):
    assert stranger.send_form("/login", headers, token=stranger.token).status_code == 403
    assert stranger.enters()


def test_the_cookie_reaches_no_other_service_on_the_machine(site, inside):
    assert "cookie" not in inside.build_request("GET", f"{site.url}/dashboard/").headers
    front = inside.get(inside.origin)
    assert "fedfit site page" in front.text and urlsplit(inside.home).path not in front.text


def test_a_decision_needs_the_sessions_csrf_token_and_a_known_term(site, inside):
    path = f"/studies/{(id := propose(site))}/approve"
    assert inside.send_form(path, days="90", csrf="stale").status_code == 403
    assert inside.send_form(path, days="nan", csrf=inside.csrf).status_code == 422
    assert decision(site, id) == "waiting"


@pytest.mark.parametrize(
    ("path", "arguments"),
    [
        ("approve", ["approve", "--days", "0"]),
        ("exact", ["approve", "--days", "0", "--exact"]),
        ("reject", ["reject", "--reason", "too narrow"]),
    ],
)
def test_decisions_are_audited_as_the_commands_are(site, inside, path, arguments):
    id = propose(site)
    inside.send_form(f"/studies/{id}/{path}", days="0", reason="too narrow", csrf=inside.csrf)
    by_page = decision(site, id)
    command(site, *arguments, id)
    entries = [{**entry, "n": 0, "time": 0, "hash": 0} for entry in Verification(site.state)]
    assert entries[-2] == entries[-1] and entries[-1]["approval"] == id
    assert by_page == decision(site, id) != "waiting"


def test_an_approval_that_has_run_out_can_be_found(site, inside):
    command(site, "approve", propose(site, name="Lapsed"), "--days", "1e-9")
    assert "?expired=1" in inside.get("/").text
    assert re.findall('/studies/.*?">(.*?)<', inside.get("/studies?expired=1").text) == ["Lapsed"]


def test_the_log_pages_through_every_entry_and_a_change_shows(site, inside):
    with closing(AuditLog(site.state, sync=False)) as audit:
        for _ in range(120):
            last = audit.append("denied", cause="a bearer token is missing")
    shown, older = [], [""]
    while older:
        page = inside.get(f"/audit{older[0]}").text
        shown += map(int, re.findall(r"Entry (\d+),", page))
        older = re.findall(r'href="(\?before=\d+)"', page)
    assert shown == list(range(last.number, 0, -1))
    assert f"All {last.number} entries" in inside.get(f"/audit/verify?expect={last.hash}").text
    assert "failed" in inside.get("/audit/verify?expect=abc").text

    sound = (log := site.state / "audit.log").read_bytes()
    log.write_bytes(sound.replace(b"is missing", b'is "\xff\\ud800', 1))
    try:
        assert "failed its verification" in inside.get("/audit/verify").text
        assert inside.get("/studies").is_success
    finally:
        log.write_bytes(sound)


def test_the_data_check_says_what_the_command_says_and_why_a_file_is_unreadable(site, inside):
    page = html.unescape(inside.get("/data").text)
    printed = CliRunner().invoke(app, ["site", "check", str(site.folder / "stays.csv")]).stdout
    [doubt] = re.findall("use them</h2><p>(.*?)</p>", page)
    assert "about 50" in doubt and doubt in " ".join(printed.split())
    assert re.findall(r">(\w+)<small>Not offered", page) == ["surname"]
    (site.folder / "later.csv").rename(site.folder / "moved.csv")
    assert "there is no such file" in inside.get("/data?name=later").text
    (site.folder / "moved.csv").rename(site.folder / "later.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_the_page_stays_on_loopback_and_ends_with_the_site(services, site):
    """Another loopback address stands in for 0.0.0.0: the page does not follow --host."""
    south = services.site("south", site.folder / "stays.csv", "--host", "127.0.0.2", env=DEFAULT)
    south.url = f"http://127.0.0.2:{south.port}"
    with Browser(south.ready()) as browser:
        assert browser.enters()
        sockets = psutil.Process(south.process.pid).net_connections()
        listening = {each.laddr.port: each.laddr.ip for each in sockets if each.status == "LISTEN"}
        assert listening.keys() == {south.port, port := urlsplit(browser.home).port}
        assert listening[port] == "127.0.0.1"
        assert south.stop() == 0
    assert "not running" in str(command(south, "page").exception)


@pytest.mark.slow
def test_a_site_starts_without_loading_the_page():
    code = "import sys, json, fedfit_client.service.startup; print(json.dumps([*sys.modules]))"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment())
    assert not {"jinja2", "fedfit_client.service.page.views"} & set(json.loads(output))


@pytest.mark.browser
def test_a_steward_on_a_phone_decides_and_sees_what_left(site, visit):
    name = f"{SCRIPT}\u202e{'long' * 20}"
    shown = name.replace("\u202e", "\\u202e")
    study = {"name": name, "formula": f"y ~ a + `{SCRIPT}`"}
    with steward(site.state) as record:
        for case in record.approvals.all():
            record.reject(case.id)
    ids = [propose(site, **study), propose(site, name="Narrow"), propose(site, name="Exact")]
    page = visit(link(site), viewport={"width": 360, "height": 700})
    first, second, third = (page.locator(f"#study-{id}") for id in ids)
    expect(first.locator("h2")).to_have_text(shown)
    expect(first).to_contain_text(f"how y depends on a, {SCRIPT}")
    assert "#" not in page.url and page.evaluate("document.documentElement.scrollWidth") == 360

    first.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_role("status")).to_contain_text("is now approved, until")
    second.get_by_text("Reject…").click()
    second.get_by_label("Your reason").fill("Too few patients")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Narrow is now rejected")
    third.get_by_text("Approve exactly…").click()
    expect(third.get_by_text("can give away the values")).to_be_visible()
    third.get_by_role("button", name="Approve exactly").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert [decision(site, id) for id in ids] == ["approved", "rejected", "exact"]
    assert run(site, **study).converged
    with pytest.raises(Refused, match="Too few patients"):
        run(site, name="Narrow")

    entries = [entry for entry in Verification(site.state) if entry.get("approval") == ids[0]]
    replies = sum(entry["event"] == "reply" for entry in entries)
    page.get_by_role("link", name="What has left").click()
    expect(page.locator(".tiles")).to_contain_text("Replies from stays")
    page.get_by_role("link", name=shown).click()
    expect(page.locator("#released dd").first).to_contain_text(f"{replies}, of")
    page.get_by_role("link", name="Its entries").click()
    expect(page.locator(".entry")).to_have_count(len(entries))
    page.get_by_role("link", name="Verify").click()
    expect(page.get_by_role("status")).to_contain_text("entries are sound")
    home = page.url.removesuffix("/audit/verify")
    for path in ("/studies", f"/studies/{ids[0]}", "/audit", "/audit/verify", "/data"):
        page.goto(home + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
