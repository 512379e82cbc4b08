"""Measure the position bias of a language model, fix it, and prove the fix.

The public interface is `__all__` of this module, `posbias.corrections`, `posbias.theory`, `posbias.training` and
`posbias.langchain`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from posbias.errors import GateError, InputError, PosbiasError
from posbias.registry import COMMANDS
from posbias.version import VERSION

if TYPE_CHECKING:
    from posbias.accuracy.compare.command import compare
    from posbias.accuracy.reorder import reorder
    from posbias.accuracy.retrieve.command import retrieve
    from posbias.fixing.command import fix
    from posbias.influence.check.command import check
    from posbias.influence.intervene.command import intervene
    from posbias.influence.papers.adjoint.command import adjoint
    from posbias.influence.papers.birth.command import birth
    from posbias.influence.papers.study.command import study
    from posbias.influence.profile.command import profile
    from posbias.runs.load import load
    from posbias.runs.report import report
    from posbias.runs.result import Result
    from posbias.theory.predict.command import predict
    from posbias.training.train.command import train

__version__ = VERSION
__all__ = [
    "GateError",
    "InputError",
    "PosbiasError",
    "Result",
    "adjoint",
    "birth",
    "check",
    "compare",
    "fix",
    "intervene",
    "load",
    "predict",
    "profile",
    "reorder",
    "report",
    "retrieve",
    "study",
    "train",
]


def __getattr__(name: str) -> object:
    # Importing on first use keeps torch and NumPy out of `import posbias`.
    if name in ("corrections", "theory", "training"):
        return import_module(f"posbias.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'posbias' has no attribute {name!r}")
    modules = {**COMMANDS, "Result": "runs.result", "load": "runs.load", "reorder": "accuracy.reorder"}
    return getattr(import_module(f"posbias.{modules[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
