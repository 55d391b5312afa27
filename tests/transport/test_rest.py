"""One real site, called as curl, R or a careless client would."""

import hashlib
import json
import re
import socket

import httpx
import msgpack
import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from typer.testing import CliRunner

from fedfit.cli import app
from fedfit_client.privacy.audit import Verification
from fedfit_client.service.limits import MAX_VALUES
from fedfit_common.errors import SiteError, StudyError, Unauthorized, Unreachable
from fedfit_common.protocol import triangle, wire
from fedfit_common.protocol.envelope import Request
from fedfit_common.protocol.fitting import Hessian
from fedfit_common.service.serving import MAX_HEADER_BYTES
from fedfit_common.study.definition import Study
from fedfit_server.analyses.fit import fit
from fedfit_server.federation.broadcast import Broadcaster, Timeouts
from fedfit_server.federation.federation import Federation
from fedfit_server.federation.links.rest import RestLink
from tests.support import TOKEN, fedfit, free_port
from tests.transport.rig import OPEN_POLICY, matrices

DATA = matrices(600, seed=0)
Z = np.column_stack([np.ones(600), DATA["X"].reshape(600, -1)])
AT_ZERO = {"loss": {"kind": "squared"}, "coef": [0] * 24}
BINARY = {"content-type": wire.MEDIA_TYPE}
MILLION = msgpack.packb([[[]] * 1000] * 1000)
CELL = "Ada-Patient-4711"


@pytest.fixture(scope="module")
def site(module_services):
    folder = module_services.folder
    np.savez(folder / "arrays.npz", **DATA)
    rows = "".join(f"{i % 7},{i % 5},{CELL if i == 9 else i}\n" for i in range(60))
    (folder / "table.csv").write_text(f"y,x,dose\n{rows}")
    env = {"FEDFIT_SITE_MAX_BODY_MB": "2", "FEDFIT_SITE_LOG_LEVEL": "debug"}
    files = ("arrays.npz", "table.csv")
    return module_services.site("north", *files, policy=OPEN_POLICY, env=env).ready()


@pytest.fixture(scope="module")
def client(site):
    headers = {"authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=site.url, headers=headers, trust_env=False, timeout=60) as client:
        opened = ask(client, "open", plan={"study": {"dataset": "arrays", "loss": "squared"}})
        assert opened.json()["sums"][0]["rows"] == 600
        yield client


def ask(client, route, **question):
    body = json.dumps({"study": "curl", "questions": [question]})
    return client.post(f"/v1/{route}", content=body)


def test_json_and_msgpack_give_the_sums_that_numpy_does(client):
    gradient = ask(client, "gradient", at=AT_ZERO).json()["sums"][0]["gradient"]
    np.testing.assert_allclose(gradient, -Z.T @ DATA["y"])

    body = wire.encode(Request(study="curl", questions=[Hessian()]))
    binary = client.post("/v1/hessian", content=body, headers=BINARY)
    hessian = wire.unpack(binary.content)["sums"][0]["hessian"]
    np.testing.assert_allclose(triangle.unpack(hessian), Z.T @ Z)
    as_json = client.post("/v1/exchange", content=body, headers=BINARY | {"accept": "*/json"})
    assert as_json.json()["sums"][0]["hessian"] == hessian.tolist()


def test_the_audit_log_has_the_size_and_digest_of_what_left(site, client):

    body = wire.encode(Request(study="curl", questions=[Hessian()]))
    left = client.post("/v1/exchange", content=body, headers=BINARY).content
    *_, last = log = Verification(site.state)
    assert (last["bytes"], last["sha256"]) == (len(left), hashlib.sha256(left).hexdigest())
    assert log.faults == []


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}"])
def test_only_the_bare_health_check_answers_without_credentials(client, authorization):
    paths = {
        *client.get("/openapi.json").json()["paths"],
        "/docs",
        "/openapi.json",
        "/",
        "/health/",
    }
    assert {"/v1/gradient", "/v1/hessian", "/v1/exchange", "/v1/status"} < paths
    headers = {"authorization": authorization}
    for path in paths - {"/health"}:
        for method in ("GET", "POST", "HEAD", "OPTIONS"):
            assert client.request(method, path, headers=headers).status_code == 401
    assert client.get("/health", headers=headers).json() == {"status": "ok"}


def test_the_docs_open_in_a_browser_and_fetch_nothing_from_elsewhere(client):
    assets = re.findall(r'(?:src|href)="(.*?)"', client.get("/docs", auth=("", TOKEN)).text)
    assert assets and all(path.startswith("/") for path in assets)
    assert all(client.get(path, auth=("", TOKEN)).is_success for path in [*assets, "/openapi.json"])
    assert client.get("/v1/status", auth=("", TOKEN)).status_code == 401


@pytest.mark.parametrize(
    ("route", "question", "status", "cause"),
    [
        ("gradient", {"at": AT_ZERO | {"coef": [0, 0]}}, 422, "shape (2,), but the design has 24"),
        ("gradient", {"at": AT_ZERO | {"coef": [np.nan] * 24}}, 422, "coef: holds NaN"),
        ("gradient", {"kind": "hessian"}, 422, "only questions of kind gradient"),
        ("gradient", {}, 422, "at: Field required"),
        ("exchange", {"kind": "rows"}, 422, "'rows' found"),
        ("exchange", {"kind": "rows"}, 422, "upgrade the site"),
        ("open", {"plan": {"study": {"link": "log"}}}, 422, "study.link: there is no such key"),
        ("open", {"plan": {"study": {"link": "log"}}}, 422, "upgrade the site"),
    ],
)
def test_a_wrong_question_is_told_why(client, route, question, status, cause):
    response = ask(client, route, **question)
    assert response.status_code == status
    assert cause in response.json()["message"]
    assert ask(client, "gradient", at=AT_ZERO).is_success


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b'{"protocol": 3, "new": 1}', {}, 422, "protocol 2 and the server 3: upgrade the site"),
        (b'{"protocol": 1}', {}, 422, "protocol 2 and the server 1: upgrade the server"),
        (b"{", {}, 422, "not valid JSON"),
        (b"[" * 50_000, {}, 422, "not valid JSON"),
        (b"\x91" * 50_000, BINARY, 422, "not valid msgpack"),
        (b"[" + b"[]," * MAX_VALUES + b"1]", {}, 413, "values"),
        (MILLION, BINARY, 413, "values"),
        (msgpack.packb(msgpack.ExtType(1, MILLION)), BINARY, 413, "values"),
        ([b" " * 2**20] * 3, {}, 413, "max_body_mb of 2"),
    ],
    ids=["newer", "older", "cut", "deep", "deep-binary", "many", "many-binary", "array", "chunked"],
)  # fmt: skip
def test_a_wrong_body_is_told_why(client, body, headers, status, cause):
    headers = headers | {"accept": "application/json"}
    response = client.post("/v1/exchange", content=body, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["message"]


def test_odd_numbers_in_sound_questions_cause_no_server_error(client):
    numbers = st.sampled_from([0, -1, 1, 23, 5e-324, 1e-200, 1e150, 1.7e308, -1.7e308])
    positive = numbers.filter(lambda number: number > 0)
    vectors = numbers.map(lambda number: [number] * 24)
    arrays = st.one_of(vectors, numbers, st.lists(numbers, max_size=3), vectors.map(lambda v: [v]))

    def fields(optional=None, **required):
        return st.fixed_dictionaries(required, optional=optional)

    losses = fields(kind=st.just("huber"), threshold=positive) | fields(
        kind=st.just("quantile"), quantile=st.just(0.5), bandwidth=positive
    )
    points = fields(loss=losses, coef=vectors, intercept=numbers)
    center, columns = {"center": arrays}, {"columns": arrays}
    questions = st.one_of(
        fields(
            center | {"baseline": points, "scale": positive}, kind=st.just("gradient"), at=points
        ),
        fields(center | columns | {"at": points}, kind=st.just("hessian")),
        fields(center | columns, kind=st.just("scores"), at=points),
        fields(center, kind=st.just("covariances"), unit=arrays),
        fields(center, kind=st.just("spread"), location=numbers),
    )

    @settings(max_examples=200, derandomize=True, database=None, deadline=None)
    @given(questions)
    def check(question):
        response = ask(client, "exchange", **question)
        assert response.status_code in (200, 403, 422), response.text
        assert "null" not in json.dumps(response.json().get("sums", []))

    check()


def test_a_large_body_is_refused_before_it_is_sent(site):
    with socket.create_connection(("127.0.0.1", site.port), timeout=60) as connection:
        headers = f"host: x\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {2**40}"
        connection.sendall(f"POST /v1/exchange HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_endless_headers_are_cut_off(site):
    with socket.create_connection(("127.0.0.1", site.port), timeout=60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nlong: ".ljust(MAX_HEADER_BYTES + 1, b"x"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_errors_at_the_server_name_the_site_and_the_cause(site, client):
    def attempt(link, **study):
        fit(Federation([link], broadcaster=Broadcaster(Timeouts(outage=0.1))), Study(**study))

    good = RestLink("north", site.url, TOKEN)
    with pytest.raises(ValueError, match=r"site north: .*weight"):
        attempt(good, dataset="table", formula="y ~ weight")
    with pytest.raises(StudyError, match=r"site north: .*arrays, table"):
        attempt(good, dataset="other")
    with pytest.raises(Unauthorized, match="site north: a bearer token is missing"):
        attempt(RestLink("north", site.url, ""))
    with pytest.raises(Unreachable, match=r"site south: cannot reach .*connection refused"):
        attempt(RestLink("south", f"http://127.0.0.1:{free_port()}", TOKEN))
    with pytest.raises(SiteError, match="site north: its address answered HTTP 404"):
        attempt(RestLink("north", f"{site.url}/elsewhere", TOKEN))
    assert client.get("/v1/status").json()["name"] == "north"


def test_no_cell_is_quoted_in_an_error_or_a_log(site):
    with pytest.raises(ValueError, match=r"site north: .*dose") as caught:
        study = Study(dataset="table", formula="y ~ log(dose)")
        fit(Federation([RestLink("north", site.url, TOKEN)]), study)
    assert CELL not in f"{caught.value}{site.log}{(site.state / 'audit.log').read_text()}"


def test_tokens_are_hashed_revocable_and_never_logged(site, client):
    def command(*words):
        return CliRunner().invoke(app, ["site", "token", *words, "--state", str(site.state)])

    token = command("create", "analyst").output.strip()
    headers = {"authorization": f"Bearer {token}"}
    assert client.get("/v1/status", headers=headers).is_success
    assert "analyst" in command("list").output
    command("revoke", "analyst")
    assert client.get("/v1/status", headers=headers).status_code == 401
    kept = b"".join(file.read_bytes() for file in site.state.rglob("*") if file.is_file())
    for secret in (token, TOKEN):
        assert secret.encode() not in kept + site.log.encode()
    assert all("level" in json.loads(line) for line in site.log.splitlines())


def test_a_state_folder_serves_one_site(site):
    second = fedfit("site", "serve", site.folder / "arrays.npz", "--state", site.state, "--port", 0)
    assert second.returncode == 1
    assert "is using" in second.stderr


@pytest.mark.parametrize("examples", [3, pytest.param(60, marks=pytest.mark.slow)])
def test_schemathesis_finds_no_server_error(site, client, examples):
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    sent = []
    for operation in schema.get_all_operations():
        for mode in schemathesis.GenerationMode if operation.ok().method == "post" else ():

            @settings(
                max_examples=examples,
                derandomize=True,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(operation.ok().as_strategy(generation_mode=mode))
            def check(case):
                if isinstance(case.body, dict) and len(sent) % 2:
                    case.body["study"] = "curl"  # an open study, so that the sums are reached
                headers = {"authorization": f"Bearer {TOKEN}"}
                case.call_and_validate(site.url, headers=headers, checks=[not_a_server_error])
                sent.append(case.path)

            check()
    assert {"/v1/gradient", "/v1/exchange"} < set(sent)
