"""An OpenAPI document as one readable page, with no script and nothing fetched from elsewhere."""

import json
from html import escape
from typing import Any

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
p { white-space: pre-line }
h3 { margin: 2rem 0 .25rem; font-family: ui-monospace, monospace }
table { border-collapse: collapse; width: 100% }
td { border-top: 1px solid #8884; padding: .3rem 1rem .3rem 0; vertical-align: top }
"""

Json = dict[str, Any]


def reference_page(openapi: Json) -> str:
    info = openapi["info"]
    title = escape(f"{info['title']} {info['version']}")
    routes = (
        _route(method, path, operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    )
    schemas = openapi.get("components", {}).get("schemas", {})
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>{_prose(info)}"
        f"<h2>Routes</h2>{''.join(routes)}"
        f"<h2>Messages</h2>{''.join(_message(*item) for item in schemas.items())}</html>"
    )


def _route(method: str, path: str, operation: Json) -> str:
    rows = [(p["name"], p.get("schema", {}), p) for p in operation.get("parameters", ())]
    parts = {"body": operation.get("requestBody"), **operation["responses"]}
    for name, part in parts.items():
        if part is not None:
            content: Json = next(iter(part.get("content", {}).values()), {})
            rows.append((name, content.get("schema", {}), part))
    return f"<h3>{method.upper()} {escape(path)}</h3>{_prose(operation)}{_table(rows)}"


def _message(name: str, schema: Json) -> str:
    required = schema.get("required", ())
    rows = [
        (field if field in required else f"{field}?", spec, spec)
        for field, spec in schema.get("properties", {}).items()
    ]
    return f'<h3 id="{escape(name)}">{escape(name)}</h3>{_prose(schema)}{_table(rows)}'


def _prose(part: Json) -> str:
    return f"<p>{escape(part.get('description', ''))}</p>"


def _table(rows: list[tuple[str, Json, Json]]) -> str:
    cells = (
        f"<tr><td><code>{escape(name)}</code><td>{_type(schema)}"
        f"<td>{escape(described.get('description', ''))}"
        for name, schema, described in rows
    )
    return f"<table>{''.join(cells)}</table>"


def _type(schema: Json) -> str:
    if "$ref" in schema:
        name = escape(schema["$ref"].rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, choices))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return escape(" or ".join(map(json.dumps, values)))
    kind = schema.get("type", "")
    if kind == "array":
        return f"list of {_type(schema.get('items', {})) or 'values'}"
    return escape(kind if isinstance(kind, str) else " or ".join(kind))
