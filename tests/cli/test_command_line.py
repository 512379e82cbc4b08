"""The commands against the functions that they call, and their help."""

import re
from inspect import signature

import pytest

import posbias
from posbias import registry
from posbias.cli.main import app
from tests.conftest import without_torch

COMMANDS = {command.name: command.callback for command in app.registered_commands}
REQUIRED = {"fix": ["--out", "o"], "check": ["m"], "compare": ["a", "b"], "report": ["a"]}


@pytest.fixture
def passed(cli, monkeypatch):
    """Gives the arguments with which a command line calls its function."""

    def call(name, *words):
        arguments, function = {}, signature(getattr(posbias, name))

        def called(*values, **options):
            arguments.update(function.bind(*values, **options).arguments)
            raise posbias.InputError("That is far enough.")

        monkeypatch.setattr(posbias, name, called, raising=False)
        assert "far enough" in cli(name, *words)[2]
        return arguments

    return call


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_has_a_flag_and_only_what_is_typed_is_passed_on(name, passed):
    parameters = signature(getattr(posbias, name)).parameters
    flags = set(signature(COMMANDS[name]).parameters) - {"context", "json", "quiet"}
    assert flags == set(parameters) - {"output", "same_function", "quiet"}
    required = {key for key, parameter in parameters.items() if parameter.default is parameter.empty}
    assert set(passed(name, *REQUIRED.get(name, ()))) == required


def test_flags_are_parsed_by_their_annotations(passed):
    words = "m --trials 3 --timeout 2 --length 1k --length 2k,4k --no-chat-template --dry-run --items 007 --quiet"
    assert passed("retrieve", *words.split()) == {
        "model": "m",
        "trials": 3,
        "timeout": 2.0,
        "length": "1k,2k,4k",
        "chat_template": False,
        "dry_run": True,
        "items": 7,
        "quiet": True,
    }


def test_help_imports_no_command_and_no_numpy():
    code = "from posbias.cli.main import app; app(['fix', '--help'], standalone_mode=False); print(*sys.modules)"
    loaded = without_torch(code).split()
    assert "posbias.signatures" in loaded and not {"numpy", "posbias.fixing", "posbias.accuracy"} & set(loaded)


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
    assert "In Python" not in text and "`" not in text
    assert ("Rows of --data" in text) == ("data" in signature(COMMANDS[name]).parameters)


def test_help_lists_what_the_registry_has(cli):
    for name, entries in (("retrieve", registry.TASKS), ("profile", registry.KERNELS), ("fix", registry.METHODS)):
        assert all(f"{key} {does}." in help_of(cli, name) for key, does in entries.items())
