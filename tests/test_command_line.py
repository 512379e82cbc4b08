"""The commands against the functions that they call, and their help."""

import re
from inspect import signature

import pytest

import posbias
from posbias import registry
from posbias.cli.main import app
from posbias.values import listed

COMMANDS = {command.callback.__name__: command.callback for command in app.registered_commands}
REQUIRED = {"fix": ["--out", "o"], "check": ["m"], "compare": ["a", "b"], "report": ["a"]}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_without_flags_passes_on_the_defaults_of_its_function(name, cli, monkeypatch):
    function, passed = signature(getattr(posbias, name)), {}

    def called(*values, **options):
        passed.update(function.bind(*values, **options).arguments)
        raise posbias.InputError("That is far enough.")

    monkeypatch.setattr(posbias, name, called, raising=False)
    assert cli(name, *REQUIRED.get(name, ()))[0] == 2
    assert set(passed) == set(function.parameters) - {"output", "same_function"}
    for key, value in passed.items():
        if (default := function.parameters[key].default) is not function.empty:
            assert (value is None, *map(str, listed(value))) == (default is None, *map(str, listed(default))), key


def help_of(cli, *command):
    code, text, _ = cli(*command, "--help")
    assert code == 0
    return " ".join(re.sub(r"\x1b\[[\d;]*m|[│╭╮╰╯─]", "", text).split())


def test_the_commands_are_grouped_by_what_a_user_wants(cli):
    assert re.search(r"Measure retrieve .* Fix fix .* Prove compare .* Explain and predict .* Examples:", help_of(cli))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_the_rows_and_no_type_for_a_switch(name, cli):
    text = help_of(cli, name)
    assert re.search(rf"Examples?: posbias {name} ", text) and "bool" not in text.lower()
    assert ("Rows of --data" in text) == ("data" in signature(COMMANDS[name]).parameters)


def test_help_lists_what_the_registry_has(cli):
    for name, entries in (("retrieve", registry.TASKS), ("profile", registry.KERNELS), ("fix", registry.CORRECTIONS)):
        assert all(f"{key} {does}." in help_of(cli, name) for key, does in entries.items())
