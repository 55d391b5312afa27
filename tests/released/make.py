"""Stores one of everything that users store, with whichever fedfit is installed.

    python tests/released/make.py FOLDER

Run it once for each release, and never change the folder afterwards. `expected.json` has what
that release itself read back. The data are synthetic, and the tokens and keys guard nothing.
"""

import json
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd

import fedfit

ADMIN = "an-admin-token-for-tests"
ROWS = {"north": 120, "south": 90, "east": 24}
POLICY = """version = 1
columns = ["days", "age", "dose", "ward", "visit"]
id_column = "patient"
methods = ["newton", "csl"]
min_size = 3
max_levels = 20
max_leverage = 0.9
max_probes = 60
max_reply_share = 0.5
masks = true

[standing_rule]
datasets = ["labs"]
until = 2099-12-31
"""
MATRIX = {"response": "days", "observation": "patient", "rows": "visit", "columns": ["age", "dose"]}
MODELS = {
    "vector": {"formula": "days ~ log(age) + ward * dose + site()", "holdout": 0.2},
    "sparse": {"formula": "days ~ age + dose + ward", "penalty": "scad", "standard_errors": True},
    "quantiles": {"formula": "days ~ age + ward", "quantile": [0.25, 0.5, 0.75]},
    "matrix": {"matrix": MATRIX, "bounds": {"age": [0, 100]}},
    "published": {"formula": "days ~ age + dose", "method": "csl", "threshold": 2},
    "unused-alpha": {"formula": "days ~ age - 1", "loss": "squared", "alpha": 0.1},
}
STUDIES = {
    "approved": {"name": "Stays", "formula": "days ~ age + dose + ward", "quantile": 0.75},
    "table": {"formula": "days ~ age + ward"},
    "failing": {"formula": "ward ~ age"},
    "rejected": {"formula": "days ~ dose", "where": "age > 40", "loss": "squared", "alpha": 0.1},
    "expired": {"formula": "days ~ age - 1", "threshold": 2, "bounds": {"age": [0, 100]}},
    "waiting": {"matrix": MATRIX, "label_case": {"visit": "merge"}},
}
DECISIONS = {
    "approved": ["approve", "--days=0"],
    "table": ["approve", "--days=36500"],
    "failing": ["approve", "--days=0"],
    "rejected": ["reject", "--reason=too narrow"],
    "expired": ["approve", "--days=1e-9"],
}
COMMAND = [sys.executable, "-m", "fedfit"]


def command(*arguments):
    return subprocess.run([*COMMAND, *arguments], check=True, capture_output=True, text=True).stdout


def until(condition):
    while not (value := condition()):
        time.sleep(0.1)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_data():
    rng = np.random.default_rng(0)
    for site, rows in ROWS.items():
        age, dose = rng.uniform(20, 90, rows).round(), rng.normal(5, 1, rows).round(2)
        ward = rng.permutation(np.resize(["medical", "surgical"], rows))
        days = 0.1 * age + dose + 2 * (ward == "surgical") + rng.standard_t(3, rows)
        columns = {"days": days.round(1), "age": age, "dose": dose, "ward": ward}
        patients = [f"{site[0]}{row // 2}" for row in range(rows)]
        frame = pd.DataFrame({"patient": patients, "visit": np.resize([1, 2], rows), **columns})
        Path(site).mkdir()
        frame.to_csv(f"{site}/stays.csv", index=False)
    Path("policy.toml").write_text(POLICY)


def facts(model):
    return {
        "names": model.names,
        "coef": model.coef.tolist(),
        "predictions": model.predict("east/stays.csv", site="east").tolist(),
        "summary": json.loads(model.summary().to_frame().to_json(double_precision=15)),
    }


def save_models():
    Path("models").mkdir()
    files = {site: f"{site}/stays.csv" for site in ROWS}
    for name, study in MODELS.items():
        fedfit.fit(study, files).save(f"models/{name}.json")
    return {name: facts(fedfit.load(f"models/{name}.json")) for name in MODELS}


def start(stack, *arguments):
    process = stack.enter_context(subprocess.Popen([*COMMAND, *arguments]))
    stack.callback(process.terminate)


def deploy(stack):
    """North and south dial out. The server calls east."""
    Path("server.toml").write_text(f'admin_token = "{ADMIN}"\napproval_seconds = 600')
    port, east = free_port(), free_port()
    start(stack, "server", "serve", "--config=server.toml", "--state=server", f"--port={port}")
    until(lambda: stack.enter_context(socket.socket()).connect_ex(("127.0.0.1", port)) == 0)
    Path("server.toml").unlink()
    client = fedfit.connect(f"http://127.0.0.1:{port}", ADMIN)
    for site in ROWS:
        flags = [f"--server={client.url}", f"--invitation={client.invite(site).code}"]
        flags += [f"--url=http://127.0.0.1:{east}"] * (site == "east")
        flags += [f"--state={site}/state", "--policy=policy.toml"]
        start(stack, "site", "serve", f"{site}/stays.csv", *flags)
    until(lambda: sum(site.state == "online" for site in client.sites()) == len(ROWS))
    return client


def decide(client, study, decision):
    """Returns the approval's id."""
    run = client.submit(study).id
    until(lambda: len(re.findall(r"approve \w+", str(client.run(run).waiting))) == len(ROWS))
    id = re.search(r"approve (\w+)", str(client.run(run).waiting))[1]
    client.cancel(run)
    for site in ROWS if decision else ():
        command("site", *decision, id, f"--state={site}/state")
    return id


def use(client):
    ids = {name: decide(client, study, DECISIONS.get(name)) for name, study in STUDIES.items()}
    table = client.describe(STUDIES["table"])
    model = client.fit(STUDIES["approved"])
    for name in ("failing", "rejected"):
        list(client.follow(client.submit(STUDIES[name]).id))
    tokens = {role: client.create_token(role, role) for role in ("analyst", "read-only")}
    revoked = client.create_token("gone", "analyst")
    client.revoke_token("gone")
    return {
        "studies": STUDIES,
        "approvals": ids,
        "table": table.model_dump(mode="json"),
        "fit": facts(model),
        "runs": [run.model_dump(mode="json") for run in client.runs().runs],
        "tokens": tokens,
        "revoked": revoked,
    }


def read_site(site):
    state = f"--state={site}/state"
    return {
        "token": command("site", "token", "create", "analyst", state).strip(),
        "key": command("site", "key", state).strip(),
        "exposure": command("site", "exposure", state),
        "audit": command("site", "audit", "--last=1", state).splitlines()[-1],
    }


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    with chdir(folder):
        write_data()
        expected = {"models": save_models()}
        with ExitStack() as stack:
            expected |= use(deploy(stack))
        expected["sites"] = {site: read_site(site) for site in ROWS}
        Path("expected.json").write_text(json.dumps(expected) + "\n")
        for file in Path().rglob("*.db"):  # folds any write-ahead file in
            with closing(sqlite3.connect(file)) as database:
                database.execute("VACUUM")
        for file in [*Path().rglob("*.lock"), Path("server/address")]:
            file.unlink()
