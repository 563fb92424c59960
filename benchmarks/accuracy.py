"""AUC on simulated FDG of the real heads, and the answers of such models for real PET.

python -m benchmarks.accuracy FOLDER [--choices]

FOLDER keeps the scans, the cache and the reports. `--choices` adds other slices and poolings.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import petvit
from benchmarks import heads
from petvit.scans.reading import read_scan

CHOICES = {
    "224 pixels": ["slices.size=224"],
    "stride 16": ["slices.stride=16"],
    "axial only": ["slices.planes=[axial]"],
    "class tokens": ["encoder.pooling=class"],
    "patches averaged per slice": ["encoder.grid=1", "encoder.channels=0"],
    "patches 4x4": ["encoder.grid=4"],
    "tokens not weighted": ["classifier.weigh_tokens=false"],
    "300 nodes, pseudoinverse": ["classifier.nodes=300", "classifier.ridge=0"],
}


def aucs(folder, seed, settings=(), **design):
    """Each classifier's AUC on one cohort, which is made if it is not there."""
    home = folder / "-".join(map(str, [seed, *design.values()]))
    if not (home / "cohort.tsv").exists():
        heads.write_cohort(home, seed, **design)
    output = home / ("other" if settings else "run")
    result = petvit.run(
        home / "cohort.tsv", output, settings=settings, cache=home / "cache", progress=False
    )
    return {name: scores["auc"].mean for name, scores in result.scores.items()} | {
        "failed": len(result.failed)
    }


def real_pet(model, name, folder):
    """The real group mean as it is, and in three arbitrary poses."""
    source = heads.DATA / "group-pet" / f"{name}.nii.gz"
    rng = np.random.default_rng(0)
    paths = [
        heads.save(heads.moved(read_scan(source), rng), folder / f"{name}-pose{n}.nii.gz")
        for n in (1, 2, 3)
    ]
    result = petvit.predict(model, [source, *paths], folder / f"real-{name}", progress=False)
    means = result.regional_means.iloc[:, 2:]
    table = result.scans.merge(result.predictions).assign(
        regions_change=(means / means.iloc[0] - 1).abs().max(axis=1)
    )
    print(
        table.filter(
            ["subject", "status", "fit", "cortical_suvr", "centiloid", "p_AD", "regions_change"]
        )
        .round(3)
        .to_string()
    )


def main(folder, choices):
    table = {}
    for label_by, seeds in (("session", (1, 2, 3, 6, 7, 8)), ("head", (4,))):
        table |= {
            f"labels by {label_by}, seed {s}": aucs(folder, s, label_by=label_by) for s in seeds
        }
    table["florbetaben, 4 sessions"] = aucs(folder, 5, tracer="fbb", sessions=4)
    print(pd.DataFrame(table).T.round(3))
    real_pet(folder / "1-session" / "run", "fdg", folder)
    real_pet(folder / "5-fbb-4" / "run", "florbetaben", folder)
    for name, settings in CHOICES.items() if choices else ():
        elm = [aucs(folder, seed, settings, label_by="session")["elm"] for seed in (1, 2, 3)]
        print(f"{name}: ELM AUC {np.round(elm, 3)}, mean {np.mean(elm):.3f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--choices" in sys.argv)
