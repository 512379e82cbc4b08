"""The default `posbias train` on three seeds, for docs/evidence.md. It takes about half an hour of one core.

.venv/bin/python -m scripts.remedy_bound OUT
"""

import sys
from pathlib import Path

import posbias
from scripts.remedy_curve import SEEDS


def main(folder: Path) -> None:
    for seed in SEEDS:
        summary = posbias.train(remedy="balance,observe,reweight", seed=seed, out=folder / str(seed)).to_dict()
        for name, tried in summary["settings"]["tried"].items():
            run = summary["runs"].get(name)
            kept = run and f"{run.get('weight', run.get('eta')):g} {run['target_cut']:.1f} {run['loss_change']:+.1%}"
            print(seed, name, kept, [f"{one['strength']:g}: {one['loss_change']:+.1%}" for one in tried], flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
