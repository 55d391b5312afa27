import os
import random
import shutil
from types import SimpleNamespace

import pytest

from tests.support import PATIENCE, Services

CHROMIUM = shutil.which("chromium")
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

# Tests run beside each other, so more threads would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A site's secret decides its cover. Sites in this process get the same ones in every run."""
    from fedfit_client.privacy import migrations  # after the threads are set

    migrations.secrets = SimpleNamespace(token_bytes=random.Random(item.nodeid).randbytes)


@pytest.fixture
def services(tmp_path):
    with Services(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def module_services(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("services")) as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[LOOPBACK_ONLY])


@pytest.fixture
def visit(browser, services):
    """Opens a page. A console error, a dialog or a foreign host fails the test.

    Asks for `services` so that pages are closed before their server stops.
    """
    faults = []

    def open_page(url, **options):
        own = ("/".join(url.split("/")[:3]) + "/", "data:")
        context = browser.new_context(reduced_motion="reduce", **options)
        context.set_default_timeout(1000 * PATIENCE)
        context.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page = context.new_page()
        page.on("console", lambda entry: entry.type == "error" and faults.append(entry.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []
