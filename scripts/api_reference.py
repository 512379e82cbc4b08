"""Write docs/api.md and docs/fields.md from the docstrings.

.venv/bin/python -m scripts.api_reference
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

from posbias import signatures
from posbias.registry import COMMANDS, FEATURES

ROOT = Path(__file__).resolve().parents[1]
MODULES = ("posbias", "posbias.corrections", "posbias.training", "posbias.theory", "posbias.langchain")
FIRST = ("retrieve", "fix", "compare", "profile")
GENERATED = "`python -m scripts.api_reference` writes this page from the docstrings."


def package() -> Any:
    return griffe.load("posbias", search_paths=[ROOT / "src"], allow_inspection=False)


def schemas_of(kind: str) -> list[str]:
    own = f"posbias.{FEATURES[kind]}.schema"
    return [own, "posbias.accuracy.schema"] if kind == "retrieve" else [own]


def prose(thing: Any) -> str:
    return signatures.prose(thing.docstring.value)


def entries(thing: Any, title: str) -> dict[str, str]:
    listed = signatures.entries(thing.docstring.value, title)
    if title == "Args" and thing.name in COMMANDS:  # which also lists the choices of the registry
        return {name: signatures.signature_of(thing.name).options[name].help for name in listed}
    return listed


def public(root: Any) -> Iterator[tuple[str, Any]]:
    for path in MODULES:
        module = root.modules_collection[path]
        for name in sorted(map(str, module.exports), key=lambda n: (n[0].isupper(), (*FIRST, n).index(n), n)):
            member = module[name]
            yield f"{path}.{name}", member.final_target if member.is_alias else member


def arguments(thing: Any) -> list[Any]:
    return [parameter for parameter in thing.parameters if parameter.name != "self"]


def methods(thing: Any) -> list[Any]:
    return [member for name, member in thing.members.items() if not name.startswith("_") and member.docstring]


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    lines = [header, *rows]
    first, *rest = ("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
    return ["\n".join([first, "|---" * len(header) + "|", *rest])] if rows else []


def _signature(name: str, thing: Any) -> str:
    parts: list[str] = []
    for parameter in arguments(thing):
        kind = parameter.kind.value
        if kind == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(kind, "")
        parts.append(stars + parameter.name + ("" if stars or parameter.default is None else f"={parameter.default}"))
    call = textwrap.fill(f"{name}({', '.join(parts)})", 110, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{call}\n```"


def _described(name: str, thing: Any, level: int) -> Iterator[str]:
    listed = entries(thing, "Args")
    yield f"{'#' * level} `{name}`"
    if thing.is_function or listed:
        yield _signature(name.rpartition(".")[2], thing)
    yield prose(thing)
    yield from _table(["Argument", "Meaning"], [[f"`{key}`", text] for key, text in listed.items()])
    for member in methods(thing) if thing.is_class else ():
        yield from _described(f"{thing.name}.{member.name}", member, level + 1)


def api_page(root: Any) -> str:
    things = dict(public(root))
    links = ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in things)
    opening = (
        f"{GENERATED} It lists all that is public, which keeps working in later versions. Each command returns a "
        "`Result`, and [Fields of a result](fields.md) explains what that holds."
    )
    parts = (part for name, thing in things.items() for part in _described(name, thing, 2))
    return "\n\n".join(["# Python reference", textwrap.fill(opening, 120), links, *parts]) + "\n"


def _types(module: Any) -> Iterator[str]:
    for kind in sorted(module.classes.values(), key=lambda kind: not kind.name.endswith("Summary")):
        if kind.is_alias:
            continue
        bases = " and ".join(f"`{base}`" for base in map(str, kind.bases) if base != "TypedDict")
        about = [prose(kind)] if kind.docstring else []
        yield f"### `{kind.name}`"
        yield " ".join([*about, *[f"It has the keys of {bases}{', and these' * bool(methods(kind))}."] * bool(bases)])
        rows = [
            [
                f"`{key.name}`",
                re.sub(r"^(?:\w*Required\[(.*)\]|(.*))$", r"`\1\2`", str(key.annotation)),
                " ".join(prose(key).split()),
            ]
            for key in methods(kind)
        ]
        yield from _table(["Key", "Type", "Meaning"], rows)


def _rows(module: Any) -> Iterator[str]:
    if rows := [[f"`{name}`", text] for name, text in entries(module, "Rows").items()]:
        yield "### Fields of a row"
        yield from _table(["Field", "Meaning"], rows)


def fields_page(root: Any) -> str:
    schema = root["schema"]
    opening = (
        f"{GENERATED} A result has a summary, which `result.to_dict()` and `--json` give, and rows, which "
        "`result.rows` gives. The summary's `kind` names the command. A row holds the raw values of one prompt. In "
        "the name of a field, capitals stand for a name or a number."
    )
    parts = ["# Fields of a result", textwrap.fill(opening, 120), prose(schema).partition("\n\n")[2]]
    parts += ["## Every kind", *_types(schema), *_rows(schema)]
    for kind in FEATURES:
        modules = [root.modules_collection[path] for path in schemas_of(kind)]
        parts += [f"## `{kind}`", prose(modules[0]), *(part for module in modules for part in _types(module))]
        parts += _rows(modules[0])
    return "\n\n".join(parts) + "\n"


PAGES = {"api.md": api_page, "fields.md": fields_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        (ROOT / "docs" / page).write_text(write(package()))
