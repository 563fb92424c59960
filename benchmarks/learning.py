"""Both papers' recipes, shortened, on simulated cohorts: python -m benchmarks.learning FOLDER."""

import sys
import time
from pathlib import Path

import pandas as pd

import petvit

SMALL = {"encoder.backbone": "vit_small_patch16_224.dino", "slices.size": 112, "evaluate.folds": 3}
DINO = SMALL | {"preprocess.pvc": False, "slices.stride": 8, "pretrain.epochs": 3}
DINO |= {"pretrain.local_crops": 4, "pretrain.outputs": 4096}
VOTE = SMALL | {"preprocess.route": "pet", "finetune.epochs": 3}


def attempt(folder, name, cohort, recipe, settings):
    start = time.perf_counter()
    result = petvit.run(
        cohort, folder / name, recipe=recipe, settings=settings, cache=folder / "cache"
    )
    print(f"{name}, {time.perf_counter() - start:.0f} s\n{result}", flush=True)
    return result


def main(folder, parts):
    if "dino" in parts:
        fdg = petvit.simulate(folder / "fdg", people=48, effect=0.3).cohort
        run = attempt(folder, "dino-elm", fdg, "dino-elm", DINO)
        # That difference is too plain to tell backbones apart, so they meet a subtle one too.
        subtle = petvit.simulate(folder / "subtle", people=100, effect=0.08, seed=1).cohort
        frozen = DINO | {"pretrain.epochs": 0}
        adapted = frozen | {"encoder.backbone": run.folder / "model" / "backbone"}
        runs = [
            attempt(folder, name, subtle, "dino-elm", settings).folder
            for name, settings in (("frozen", frozen), ("adapted", adapted))
        ]
        print(petvit.compare(runs, folder / "compared"))
    amyloid = petvit.simulate(folder / "fbb", tracer="fbb", people=84, effect=1.0).cohort
    table = pd.read_csv(amyloid, sep="\t")
    table["pet"] = [amyloid.parent / pet for pet in table["pet"]]
    if "vote" in parts:
        attempt(folder, "slice-vote", table[:48], "slice-vote", VOTE)
    if "rare" in parts:
        rare = table[(table["label"] == "CN") | (table.index < 12)]  # 42 and 6
        attempt(folder, "rare", rare, "slice-vote", VOTE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["dino", "vote", "rare"])
