from pathlib import Path

import pytest

from fedfit_client.service.settings import SiteSettings
from fedfit_common.errors import SettingsError
from fedfit_common.service.outbound import Peer


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_win_over_the_environment_and_that_over_the_file(tmp_path, monkeypatch):
    file = tmp_path / "etc" / "site.toml"
    file.parent.mkdir()
    file.write_text('port = 1\nname = "file"\nthreads = 7\nstate = "s"\n[data]\nstays = "a.csv"')
    monkeypatch.setenv("FEDFIT_SITE_PORT", "2")
    monkeypatch.setenv("FEDFIT_SITE_NAME", "environment")
    settings = SiteSettings.load(file, port=3, name=None)
    assert (settings.port, settings.name, settings.threads) == (3, "environment", 7)
    assert (settings.data, settings.state) == ({"stays": file.parent / "a.csv"}, file.parent / "s")
    assert SiteSettings.load(file, data=["b.csv"]).data == {"b": Path("b.csv")}


def test_files_name_the_data_sets_the_site_and_its_state(monkeypatch):
    monkeypatch.setenv("FEDFIT_SITE_DATA", "in/north.csv:labs=in/2024.csv")
    settings = SiteSettings.load()
    assert settings.data == {"north": Path("in/north.csv"), "labs": Path("in/2024.csv")}
    assert (settings.name, settings.host) == ("north", "127.0.0.1")
    assert settings.state == Path(".fedfit-site/north")


def test_a_stewards_command_finds_the_only_state_folder():
    Path(".fedfit-site/north").mkdir(parents=True)
    assert SiteSettings.load().state == Path(".fedfit-site/north")
    Path(".fedfit-site/south").mkdir()
    with pytest.raises(SettingsError, match=r"--state, one of: .*north, .*south"):
        SiteSettings.load()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs tls_cert and tls_key"),
        ({"tls_cert": __file__}, "go together"),
        ({"data": ["a/x.csv", "b/x.csv"]}, "two data sets are called x"),
        ({"invitation": "code"}, "needs server"),
        ({"prot": 1}, "prot"),
        ({"token": "secret"}, "token: must be 16 to 256"),
    ],
)
def test_wrong_settings_are_named(flags, cause):
    with pytest.raises(SettingsError, match=cause) as caught:
        SiteSettings.load(name="north", **flags)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["http://site.invalid", "site.invalid", "ftp://localhost", "https://u:secret@localhost"]
)
def test_unsafe_or_malformed_addresses_are_refused(url):
    with pytest.raises(SettingsError) as caught:
        Peer(url)
    assert "secret" not in str(caught.value)


def test_proxy_variables_apply_except_to_loopback_and_no_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", ".near.invalid")
    proxies = [
        Peer(f"http://{host}:1", insecure=True).proxy
        for host in ("far.invalid", "a.near.invalid", "localhost", "127.0.0.1", "[::1]")
    ]
    assert proxies == ["http://127.0.0.1:3128", None, None, None, None]
