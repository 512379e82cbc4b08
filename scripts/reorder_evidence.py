"""Four orders of imperfectly ranked documents, on trials that the curve has not seen: the table of docs/retrieval.md.

.venv/bin/posbias retrieve --positions 7 --trials 40 --scorer study --out results/kv
.venv/bin/python -m scripts.reorder_evidence results/kv
"""

import sys
from itertools import islice

import numpy as np

import posbias
from posbias.engine.measuring import Machine
from posbias.models.source import ModelSource
from posbias.retrieval.answerers.local import Local
from posbias.retrieval.context import Context
from posbias.retrieval.layout import prompt_row
from posbias.retrieval.scoring import contains_value
from posbias.retrieval.tasks import TASKS
from posbias.retrieval.tasks.base import Material
from posbias.runs.run import started
from posbias.stats.bootstrap import Bootstrap, interval

TRIALS, ITEMS = 150, 24
FIRST_RANK = 0.4
"""The chance that the ranking has the right item first; failing that, second; and so on."""


def main(folder: str) -> None:
    curve = posbias.load(folder)
    settings, ranks = curve.to_dict()["settings"], list(range(ITEMS))
    generator = np.random.default_rng(settings["seed"] + 2)
    fixed = {
        "given": ranks,
        "both ends": ranks[::2] + ranks[1::2][::-1],
        "posbias.reorder": posbias.reorder(ranks, curve),
    }
    print("posbias.reorder:", fixed["posbias.reorder"])
    with started("evidence", {"lengths": [], "positions": 4}, out=None, overwrite=False, quiet=False) as run:
        source, machine = ModelSource(settings["model"]), Machine("float32", "auto", None, "auto")
        model = Local(run, source, machine, chat_template=True, template_options={}, influence_trials=0)
        trials = TASKS["kv"].trials(Material(None, settings["seed"] + 2, run.warn, run.tell))
        prompts, which = {}, []
        for number, trial in enumerate(islice(trials, TRIALS)):
            context = Context(TASKS["kv"], settings["template"], trial, model.ruler)
            rank, others = min(generator.geometric(FIRST_RANK), ITEMS) - 1, context.take(ITEMS - 1)
            # The distractors are interchangeable, so an order is the place that it gives the right item.
            places = [order.index(rank) for order in (*fixed.values(), generator.permutation(ITEMS).tolist())]
            for place in sorted(set(places)):
                prompts[number, place] = model.prepared(prompt_row(number, context, others, place))
            which.append([(number, place) for place in places])
        model.answer(list(prompts.values()), settings["max_new_tokens"])
    scores = {
        key: contains_value(row["reply"], row["answers"]) for key, row in zip(prompts, run.measured.rows, strict=True)
    }
    draws = Bootstrap(range(TRIALS), 0).mean([[scores[key] for key in keys] for keys in which])
    print("| Order | Accuracy | Ours less this |")
    for name, column in zip([*fixed, "random"], draws.T, strict=True):
        cells = ("{:.2f} [{:.2f}, {:.2f}]".format(d[0], *interval(d)) for d in (column, draws[:, 2] - column))
        print("|", name, "|", " | ".join(cells), "|")


if __name__ == "__main__":
    main(sys.argv[1])
