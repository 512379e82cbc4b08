"""A description of everything public, in a form that can be saved at a release and held against later code."""

import inspect
from importlib import import_module

import typer

MODULES = ("posbias", "posbias.corrections", "posbias.theory", "posbias.training", "posbias.langchain")


def _parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": "required" if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(function).parameters.values()
    ]


def _ours(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("posbias")]


def python():
    """The parameters of every public function, class and method, and None for other attributes."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isclass(value):
                found[path] = _parameters(value)
                continue
            found[path] = None if issubclass(value, Exception) else _parameters(value)
            for member in {key for base in _ours(value) for key in vars(base) if not key.startswith("_")}:
                attribute = getattr(value, member)
                found[f"{path}.{member}"] = _parameters(attribute) if inspect.isfunction(attribute) else None
    return dict(sorted(found.items()))


def flags():
    """For each command, how each of its flags and arguments is parsed."""
    program = typer.main.get_command(import_module("posbias.cli.main").app)
    return {
        command: {
            spelling: {
                "switch": getattr(p, "is_flag", False),
                "repeats": p.multiple or p.nargs == -1,
                "required": p.required,
                "default": repr(p.default),
            }
            for p in parsed.params
            for spelling in (*p.opts, *p.secondary_opts)
        }
        for command, parsed in {"": program, **program.commands}.items()
    }
