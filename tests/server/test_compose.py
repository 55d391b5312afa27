"""The compose files, without Docker: their commands, environments and health checks are run as
local processes. Volumes become folders, and every address becomes a free port on loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import yaml
from numpy.testing import assert_allclose

import fedfit
from fedfit.demo.data import true_stay_coefficients
from tests.support import PATIENCE, environment, free_port, wait_until

ROOT = Path(__file__).resolve().parents[2]
SITES = ["lakeview", "northgate", "riverside"]


def resolved(file, **variables):
    """The services as Compose itself understands them."""
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not on PATH; conda-forge has it")
    command = ["docker-compose", "-f", ROOT / file, "config", "--format", "json"]
    output = subprocess.run(command, env=environment(variables), capture_output=True, check=True)
    return json.loads(output.stdout)["services"]


class Engine(ExitStack):
    """Stands in for Docker."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port = free_port()

    def volume(self, name):
        (path := self.folder / name).mkdir(parents=True, exist_ok=True)
        return path

    def up(self, services):
        needs = {name: service.get("depends_on", {}) for name, service in services.items()}
        containers = {}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                containers[other].reach(need["condition"])
            containers[name] = Container(self, name, services[name])
        return containers


class Container:
    def __init__(self, engine, name, service):
        self.root = engine.volume(f"{name}-root")
        (self.root / "out").mkdir(exist_ok=True)
        for mount in service["volumes"]:
            if not (link := self.root / mount["target"].lstrip("/")).exists():
                link.symlink_to(engine.volume(mount["source"]))
        (self.root / "state").mkdir(exist_ok=True)  # the image has it
        self._addresses = {
            "0.0.0.0": "127.0.0.1",
            "//server:": "//127.0.0.1:",
            "8000": str(engine.port),
            "8100": str(free_port()),
        }
        given = {k: self._local(v) for k, v in service.get("environment", {}).items() if v}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.options = {
            "env": environment(given | {"PATH": path, "TMPDIR": str(self.root)}),
            "cwd": self.root / "state",
        }
        self._check = service.get("healthcheck", {}).get("test")
        self.log = self.root / "log"
        with self.log.open("w") as log:
            command = [self._local(word) for word in service["command"]]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.options)
        engine.callback(self.process.wait)
        engine.callback(self.process.kill)

    def reach(self, condition):
        if condition == "service_healthy":
            wait_until(self._healthy, f"{self.root.name} to be healthy")
        else:
            assert self.process.wait(PATIENCE) == 0, self.log.read_text()

    def _healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        if '"listening"' not in self.log.read_text():  # spares the checks that would fail
            return False
        command = [self._local(word) for word in self._check[1:]]
        return subprocess.run(command, capture_output=True, **self.options).returncode == 0

    def _local(self, text):
        def translate(match):
            return self._addresses.get(match[0]) or f"{self.root}{match[0]}"

        paths = r"(?<![\w/])/(?:state|data|public|tls|out|server)\b"
        pattern = "|".join([*map(re.escape, self._addresses), paths])
        return re.sub(pattern, translate, text.replace("$$", "$"))


def test_only_the_server_is_published_and_each_site_has_only_its_own_volumes():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert published == {"server": ["127.0.0.1:8000:8000"]}
    mounted = {name: {v.split(":")[0] for v in s["volumes"]} for name, s in services.items()}
    for site in SITES:
        assert mounted[site] == {f"{site}-data", f"{site}-state", "public"}
    assert mounted["server"] == {"server-state", "tls", "public"}
    assert [name for name, service in services.items() if "user" in service] == ["setup"]


@pytest.mark.slow
def test_compose_up_gives_a_finished_run_and_a_hospital_can_join(tmp_path):
    services = resolved("docker-compose.yml")
    with Engine(tmp_path) as engine:
        containers = engine.up(services)
        containers["example"].reach("service_completed_successfully")
        model = fedfit.load(tmp_path / "example" / "stays.json")
        assert model.converged and model.result.guarded and model.result.sites == SITES
        median = model.result.estimates[1]
        truth = true_stay_coefficients(0.5)
        assert_allclose(median.coef, [truth[name] for name in model.result.names], atol=0.4)
        assert not [*tmp_path.rglob("ca.key")]

        # A second `up` must change nothing.
        files = [*tmp_path.glob("*-data/*"), *tmp_path.glob("tls/*"), *tmp_path.glob("example/*")]
        before = [file.stat().st_mtime_ns for file in files]
        for name in ("setup", "invite", "example"):
            Container(engine, name, services[name]).reach("service_completed_successfully")
        assert [file.stat().st_mtime_ns for file in files] == before

        hospital = shutil.copytree(tmp_path / "public", tmp_path / "hospital")
        shutil.copy(tmp_path / "lakeview-data" / "stays.csv", hospital)
        inside = containers["server"].options["env"]
        token = Path(inside["FEDFIT_TOKEN_FILE"]).read_text()
        with fedfit.connect(inside["FEDFIT_SERVER"], token, ca=inside["FEDFIT_CA"]) as client:
            joining = resolved(
                "docker-compose.site.yml",
                SITE_FOLDER=str(hospital),
                SITE_FILE="stays.csv",
                SITE_SERVER="https://server:8000",
                SITE_INVITATION=client.invite("newcomer").code,
                SITE_CA="ca.pem",
            )
            engine.up(joining)["site"].reach("service_healthy")
            wait_until(lambda: [site.state for site in client.sites()] == ["online"] * 4)
