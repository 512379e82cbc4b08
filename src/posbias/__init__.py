"""Measure the position bias of a language model, fix it, and prove the fix.

The public interface is `__all__` of this module, `posbias.corrections`, `posbias.theory`, `posbias.training` and
`posbias.langchain`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from posbias.errors import GateError, InputError, PosbiasError
from posbias.version import VERSION

if TYPE_CHECKING:
    from posbias.api.adjoint import adjoint
    from posbias.api.birth import birth
    from posbias.api.check import check
    from posbias.api.compare import compare
    from posbias.api.fix import fix
    from posbias.api.intervene import intervene
    from posbias.api.load import load
    from posbias.api.predict import predict
    from posbias.api.profile import profile
    from posbias.api.reorder import reorder
    from posbias.api.report import report
    from posbias.api.retrieve import retrieve
    from posbias.api.study import study
    from posbias.api.train import train
    from posbias.results.result import Result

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
    module = "posbias.results.result" if name == "Result" else f"posbias.api.{name}"
    return getattr(import_module(module), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
