"""Whatever replies to the prompts: a server, a function or a local model, with one file for each."""

from importlib import import_module

from posbias import registry
from posbias.accuracy.readers.base import Reader, ReaderOptions
from posbias.accuracy.tasks.base import TaskOptions


def reader_type(options: ReaderOptions, task: TaskOptions) -> type[Reader]:
    """Each is imported only once those before it have declined, since a local model needs torch."""
    types = (import_module(f"{__name__}.{name}").READER for name in registry.READERS)
    chosen: type[Reader] = next(one for one in types if one.accepts(options))
    chosen.check(options, task)
    return chosen
