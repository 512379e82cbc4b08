"""From the options of a fix by prompt to its stages."""

from posbias.errors import InputError
from posbias.fixing.prompting.documents import DocumentChanges
from posbias.fixing.prompting.options import OptionChanges
from posbias.fixing.prompting.stages import Changes, Stages, trials_of
from posbias.retrieval.answerers import Answerer
from posbias.retrieval.asking import ModelOptions
from posbias.retrieval.calibration import calibrated
from posbias.retrieval.grading import Grader
from posbias.retrieval.layout import Layout
from posbias.retrieval.options import TaskOptions
from posbias.retrieval.tasks.base import Material, Task
from posbias.runs.run import Run
from posbias.storage.rows import fingerprint


def stages_of(
    run: Run,
    task: Task,
    material: Material,
    answerer: Answerer,
    grader: Grader,
    options: TaskOptions,
    asked: ModelOptions,
) -> Stages:
    if task.picks and callable(grader.scorer):
        raise InputError("These corrections work on the option that a reply picks. Leave out --scorer.")
    layout = Layout(task, options.positions, answerer.ruler, task.depth_in_tokens, asked.is_pipeline)
    trials, methods = trials_of(task, material, run.settings["trials"]), run.settings["methods"]
    run.require({"data_digest": fingerprint({"trial": t.digest} for part in trials.values() for t in part.values())})
    first = trials["practice"]
    trials["practice"] = {**first, 0: calibrated(answerer, task, first[0], run.settings["lengths"])}
    changes: Changes
    if task.picks:
        count = len(next(iter(trials["test"].values())).ranking)
        options.check_slots(run, count)
        changes = OptionChanges(layout, methods, task.labels(count), may_give_probabilities=not asked.is_function)
    else:
        changes = DocumentChanges(run, layout, answerer, methods)
        changes.rank({number: trial for part in trials.values() for number, trial in part.items()})
    return Stages(run, changes, trials, answerer, grader)
