"""Writes the manual's reference tables from the code. `make docs` runs it.

A page asks for a table of `TABLES` by name, and the lines between its two marks are replaced:

    <!-- generated: study -->
    <!-- end -->
"""

import inspect
import json
import re
from annotationlib import Format
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from alembic.script import ScriptDirectory
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel
from typer.main import get_command

import fedfit
from fedfit import cli
from fedfit.remote import Client
from fedfit_client.data.source import Source
from fedfit_client.privacy import audit
from fedfit_client.privacy.migrations import STEPS
from fedfit_client.privacy.policy import Policy
from fedfit_client.service.settings import SiteSettings
from fedfit_common.families import FAMILIES
from fedfit_common.protocol.envelope import PROTOCOL
from fedfit_common.study.definition import Matrix, Study
from fedfit_server.results import result
from fedfit_server.service import api, store
from fedfit_server.service.api.access import ADMIN, ANALYST, READER
from fedfit_server.service.settings import Settings

DOCS = Path(__file__).parent
MARKS = re.compile(r"^(<!-- generated: (\w+) -->\n).*?^(<!-- end -->)", re.S | re.M)
TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "table",
}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
ROLES = {READER.dependency: "read-only", ANALYST.dependency: "analyst", ADMIN.dependency: "admin"}
SHARED = 4
"""An option that this many commands have is explained once, below them."""


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(_cell, line))} |\n" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _toml(value: Any) -> str:
    return f"`{json.dumps(value, ensure_ascii=False)}`"


def _values(schema: dict[str, Any], definitions: dict[str, Any]) -> list[str]:
    """What a JSON schema accepts, in words."""
    if "$ref" in schema:
        return _values(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return [words for option in schema["anyOf"] for words in _values(option, definitions)]
    if "enum" in schema or "const" in schema:
        return [_toml(value) for value in schema.get("enum") or [schema["const"]]]
    if schema["type"] == "null":
        return []
    name = "path" if schema.get("format") == "path" else TYPES[schema["type"]]
    bounds = [f"{sign} {schema[key]:,}" for key, sign in BOUNDS.items() if key in schema]
    return [f"{name} {' and '.join(bounds)}".strip()]


def keys(model: type[BaseModel]) -> str:
    schema = model.model_json_schema()
    rows = []
    for key, about in schema["properties"].items():
        field, default = model.model_fields[key], about.get("default")
        shown = "" if default in (None, "", [], {}) else _toml(default)
        values = ", ".join(dict.fromkeys(_values(about, schema.get("$defs", {}))))
        meaning = field.description or ""
        rows.append([f"`{key}`", values, "required" if field.is_required() else shown, meaning])
    return table(["Key", "Values", "Default", "Meaning"], rows)


def families() -> str:
    rows = (
        [f'`{kind.key} = "{name}"`', kind.title, kind.aim, kind.ratio or ""]
        for name, kind in FAMILIES.items()
    )
    return table(["In a study", "Regression", "For", "exp(coefficient)"], rows)


def _public() -> dict[str, Any]:
    return {name: getattr(fedfit, name) for name in fedfit.__all__}


def _summary(documented: Any) -> str:
    return inspect.cleandoc(documented.__doc__ or "").split("\n\n")[0]


def _estimators() -> dict[str, Any]:
    return {name: kind for name, kind in _public().items() if hasattr(kind, "get_params")}


def estimators() -> str:
    rows = ([f"`{name}`", _summary(kind)] for name, kind in _estimators().items())
    return table(["Estimator", "What it fits"], rows)


def parameters() -> str:
    found = _estimators()
    users: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, kind in found.items():
        for key, default in kind().get_params().items():
            users[key][f"`{default!r}`"].append(f"`{name}`")
    rows = []
    for key, by_default in sorted(users.items()):
        names = [name for group in by_default.values() for name in group]
        usual, *others = sorted(by_default, key=lambda default: -len(by_default[default]))
        special = [f"{default} in {', '.join(by_default[default])}" for default in others]
        where = "all" if len(names) == len(found) else ", ".join(names)
        rows.append([f"`{key}`", "; ".join([usual, *special]), where])
    return table(["Parameter", "Default", "Estimators"], rows)


def _commands(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    parts = getattr(command, "commands", {})
    if not parts or command.invoke_without_command:
        yield path, command
    for name, part in parts.items():
        yield from _commands(part, f"{path} {name}")


def _argument(param: Any) -> str:
    name = (param.metavar or param.name.upper()).strip("[]") + "..." * (param.nargs == -1)
    return name if param.required else f"[{name}]"


def _option(param: Any) -> tuple[str, str]:
    """How it is written, and what it means."""
    flags = ", ".join(f"`{flag}`" for flag in [*param.opts, *param.secondary_opts])
    default = "" if param.is_flag or param.default in (None, "") else f" [default: {param.default}]"
    return flags, f"{param.help or ''}{default}{' [required]' * param.required}"


def commands() -> str:
    found = dict(_commands(get_command(cli.app), "fedfit"))
    options = {
        path: [_option(p) for p in command.params if p.param_type_name == "option"]
        for path, command in found.items()
    }
    uses = Counter(option for listed in options.values() for option in listed)
    rows = []
    for path, command in found.items():
        arguments = [_argument(p) for p in command.params if p.param_type_name == "argument"]
        own = [" ".join(option) for option in options[path] if uses[option] < SHARED]
        shared = ", ".join(option[0] for option in options[path] if uses[option] >= SHARED)
        usage = " ".join([path, *arguments])
        rows.append([f"`{usage}`", command.help, "<br>".join(filter(None, [*own, shared]))])
    common = [option for option, count in uses.items() if count >= SHARED]
    return "\n".join(
        [table(["Command", "What it does", "Options"], rows), table(["Option", "Meaning"], common)]
    )


def _body(annotation: Any) -> str:
    model, *_ = get_args(annotation) or [annotation]  # it may be optional
    return "a study" if model is Study else f"`{{{', '.join(model.model_fields)}}}`"


def routes() -> str:
    rows = []
    for route in iter_route_contexts(api.router.routes):
        if not route.methods:  # a WebSocket
            continue
        needs = [ROLES[d.call] for d in route.dependant.dependencies if d.call in ROLES]
        takes = [f"`?{param.alias}`" for param in route.dependant.query_params]
        takes += [_body(param.field_info.annotation) for param in route.dependant.body_params]
        meaning = re.sub(
            r" Needs (the role \w+|no token)\.", "", route.description.split("\n\n")[0]
        )
        call = f"`{', '.join(sorted(route.methods))} {route.path_format}`"
        rows.append([call, needs[0] if needs else "none", ", ".join(takes), meaning])
    return table(["Route", "Role", "Takes", "What it does"], rows)


def _call(name: str, function: Any) -> str:
    found = inspect.signature(function, annotation_format=Format.STRING).parameters
    plain = [param.replace(annotation=param.empty) for key, param in found.items() if key != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


def functions() -> str:
    found = ((name, value) for name, value in _public().items() if inspect.isfunction(value))
    rows = ([_call(f"fedfit.{name}", function), _summary(function)] for name, function in found)
    return table(["Call", "What it does"], rows)


def client() -> str:
    methods = inspect.getmembers(Client, inspect.isfunction)
    return ",\n".join(_call(name, method) for name, method in methods if name[0] != "_") + ".\n"


def formats() -> str:
    revision = ScriptDirectory(Path(store.__file__).with_name("migrations")).get_current_head()
    rows = [
        ["Saved model", result.FORMAT, "Its `format` field"],
        [
            "Run store",
            revision,
            "Its Alembic revision. A change needs a migration in `service/store`",
        ],
        [
            "Site state",
            len(STEPS),
            "SQLite's `user_version`, the steps taken in `privacy/migrations.py`",
        ],
        ["Audit log", audit.FORMAT, "Each entry's `format` field"],
        ["Policy file", Policy().version, "Its `version` key"],
        ["Site protocol", PROTOCOL, "Each request's `protocol` field"],
    ]
    return table(["Format", "Version", "Where the version is"], (map(str, row) for row in rows))


TABLES: dict[str, Callable[[], str]] = {
    "study": lambda: keys(Study),
    "matrix": lambda: keys(Matrix),
    "source": lambda: keys(Source),
    "policy": lambda: keys(Policy),
    "site": lambda: keys(SiteSettings),
    "server": lambda: keys(Settings),
    "families": families,
    "estimators": estimators,
    "parameters": parameters,
    "commands": commands,
    "routes": routes,
    "functions": functions,
    "client": client,
    "formats": formats,
}


def refreshed(text: str) -> str:
    return MARKS.sub(lambda mark: mark[1] + TABLES[mark[2]]() + mark[3], text)


if __name__ == "__main__":
    for page in DOCS.rglob("*.md"):
        page.write_text(refreshed(page.read_text("utf-8")), "utf-8")
