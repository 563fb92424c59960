"""The default model against the voxel SVM, on one scanner and across scanners. All is simulated.

python -m benchmarks.classification FOLDER [accuracy transfer z_scores withheld confounds speed]

FOLDER keeps 5 GB of images and features. Every head is simulated both healthy and ill. A draw
trains on one of the two for each of some tuning heads, and tests on both for each held-out head.
"""

import pickle
import sys
import time
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import heads, population
from petvit.brain.tissues import brain_mask
from petvit.errors import PetvitError
from petvit.estimators.fitting import fit_classifiers
from petvit.estimators.scanners import SCANNER, scanner_signs
from petvit.estimators.validation import predict_out_of_fold
from petvit.evaluation.scores import score_within
from petvit.evaluation.splits import split_people
from petvit.features.block import NETWORK, Features
from petvit.features.registry import IMAGE_BLOCKS
from petvit.model.normative import comparable_uptake
from petvit.model.outliers import OutlierCheck
from petvit.preprocessing.pipeline import normalise
from petvit.recipe import load_recipe
from petvit.simulation.heads import Tissue
from petvit.stages.extract import extractor_for, network_input
from petvit.study.scanners import check_scanners

RECIPE = load_recipe()
CLASSIFIERS = ["elm", "regional", "voxel"]
HELD_OUT = population.names()[1::3]
TUNING = [name for name in population.names() if name not in HELD_OUT]
DRAWS = 20

# The healthy and the ill kind of each study.
STUDIES = {
    "FDG": ("healthy", "alzheimer"),
    "FDG, more varied people": ("healthy-varied", "alzheimer-varied"),
    "FDG, one-sided": ("healthy", "one-sided"),
    "Amyloid, early": ("negative", "amyloid"),
}
_AMYLOID = ("negative", "amyloid", "strong amyloid", "tau")


def activity_of(name, kind, rng):
    head, labels = heads.real_head(name)
    if kind in ("stroke", "resection"):
        cortex = np.argwhere(labels >= 100)
        offsets = np.indices(labels.shape).T - cortex[rng.integers(len(cortex))]
        lesion = {"stroke": 21, "resection": 12}[kind] > np.linalg.norm(offsets, axis=-1).T
        lesion &= head.tissue < Tissue.SKULL
        return population.uptake(name, "healthy", rng) * np.where(lesion, 0.1, 1).astype(np.float32)
    if kind == "tau":
        return np.array([0, 1.15, 1.6, 1.25, 1, 1.2, 1.15, 0.1, 0.7, 0.8], np.float32)[head.tissue]
    disease, options = {
        "healthy-varied": ("healthy", {"variation": 0.035}),
        "alzheimer-varied": ("alzheimer", {"variation": 0.035}),
        "severe": ("alzheimer", {"severity": 0.4}),
        "occipital": ("occipital", {"severity": 0.3}),
        "noisy": ("healthy", {}),
        "strong amyloid": ("amyloid", {"severity": 1.0}),
    }.get(kind, (kind, {}))
    return population.uptake(name, disease, rng, **options)


def raw_scan(name, kind, scanner):
    """A person has the same uptake on every scanner."""
    activity = activity_of(name, kind, np.random.default_rng(zlib.crc32(f"{name}{kind}".encode())))
    model = population.SCANNERS[scanner]
    rng = np.random.default_rng(zlib.crc32(f"{name}{kind}{scanner}".encode()))
    return population.scan(
        name, activity, replace(model, noise=0.6) if kind == "noisy" else model, rng
    )[0]


@cache
def extractor(tracer, dtype=None):
    return extractor_for(RECIPE, tracer, "cpu", dtype)


def features_of(suvr, tracer, dtype=None):
    blocks = {
        n: block.extract(suvr, tracer, RECIPE.preprocess) for n, block in IMAGE_BLOCKS.items()
    }
    return blocks | {NETWORK: extractor(tracer, dtype)(network_input(suvr.volume, RECIPE, tracer))}


def tracer_of(kind):
    return "fbb" if kind in _AMYLOID else "fdg"


def kept(path, compute):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def preprocessed(name, kind, scanner):
    """One scan's QC metrics and SUVR image, which is None if the scan is refused."""

    def compute():
        result = normalise(raw_scan(name, kind, scanner), tracer_of(kind), RECIPE.preprocess)
        return result.qc_metrics, result.suvr

    return kept(FOLDER / f"{name}_{kind}_{scanner}.image", compute)


@cache
def processed(name, kind, scanner):
    """One scan's QC metrics and features; None if it is refused."""

    def compute():
        qc_metrics, suvr = preprocessed(name, kind, scanner)
        return suvr and (qc_metrics, features_of(suvr, tracer_of(kind)))

    return kept(FOLDER / f"{name}_{kind}_{scanner}.features", compute)


def gathered(rows):
    """Features, y, people and QC metrics, for rows of (head, kind, scanner, y) that pass QC."""
    rows = [(processed(*row[:3]), row[3], row[0]) for row in rows if processed(*row[:3])]
    scans, y, people = zip(*rows, strict=True)
    qc_metrics = [scan[0] for scan in scans]
    blocks = {block: np.array([scan[1][block] for scan in scans]) for block in scans[0][1]}
    blocks[SCANNER] = scanner_signs(pd.Series([""] * len(y)), qc_metrics)
    return Features(blocks), np.array(y), np.array(people), qc_metrics


def scanner_for(name, scanner):
    """In a mixed cohort, heads alternate between the sharp scanner and the old one."""
    return scanner or ("sharp", "old")[population.names().index(name) % 2]


def training_set(kinds, people, draw, scanner=None):
    names = np.random.default_rng([people, draw]).permutation(TUNING)[:people].tolist()
    return gathered(
        (n, kinds[at % 2], scanner_for(n, scanner), at % 2) for at, n in enumerate(names)
    )


def test_set(kinds, scanner=None, names=HELD_OUT):
    return gathered((n, k, scanner_for(n, scanner), y) for n in names for y, k in enumerate(kinds))


def fitted(features, y, people, *_, names=CLASSIFIERS):
    return fit_classifiers(names, features, y, people, RECIPE.classifier, 0)


def accuracy():
    """The mean AUC over draws, and the ELM's gain with its standard error over draws."""
    for study, kinds in STUDIES.items():
        test, y, *_ = test_set(kinds)
        for people in (40, 80):
            aucs = pd.DataFrame(
                {c.name: roc_auc_score(y, c.probabilities(test)[:, 1]) for c in classifiers}
                for classifiers in (fitted(*training_set(kinds, people, d)) for d in range(DRAWS))
            )
            gain = aucs["elm"] - aucs["voxel"]
            means = aucs.mean().round(3).to_dict()
            print(
                f"{study}, {people} to train: {means}, gain {gain.mean():+.3f} ± {gain.sem():.3f}"
            )


def transfer():
    """Sensitivity and specificity of 60 people's model, by the scanners of training and test."""
    kinds, rows = STUDIES["FDG"], []
    tests = {scanner: test_set(kinds, scanner) for scanner in ("sharp", "old", "bone")}
    for source in ("sharp", "old"):
        for draw in range(DRAWS):
            for classifier in fitted(*training_set(kinds, 60, draw, source)):
                for target, (test, y, *_) in tests.items():
                    right = classifier.predict(test)[0] == y
                    rates = right[y == 1].mean(), right[y == 0].mean()
                    rows.append((classifier.name, source, target, *rates, np.mean(rates)))
    table = pd.DataFrame(rows, columns=["", "from", "to", "sensitivity", "specificity", "balanced"])
    print(table.groupby(["", "from", "to"], sort=True).mean().round(3))


def z_scores():
    """The share of held-out controls' regions beyond ±2, by the scanners of reference and test."""

    def regional(names, scanner):
        images = filter(None, (preprocessed(name, "healthy", scanner)[1] for name in names))
        uptake = (comparable_uptake(i.volume, i.regional, "fdg", RECIPE.preprocess) for i in images)
        return np.array([values[brain_mask().sum() :] for values in uptake])

    tests = {scanner: regional(HELD_OUT, scanner) for scanner in ("sharp", "old", "bone")}
    for source in ("sharp", "old"):
        controls = regional(TUNING, source)
        for target, new in tests.items():
            z = (new - controls.mean(axis=0)) / controls.std(axis=0, ddof=1)
            print(f"Controls' regions beyond ±2, {source} to {target}: {(abs(z) > 2).mean():.1%}")


def withheld():
    """The share of scans that get a reason, from QC or from the model of 40 people."""
    odd = {
        "FDG": ["severe", "occipital", "stroke", "resection", "noisy"],
        "Amyloid, early": ["strong amyloid", "tau"],
    }
    for study, unusual in odd.items():
        kinds, shares = STUDIES[study], []
        scanners = ["sharp", "old", "bone"] if study == "FDG" else [None]
        groups = {f"ordinary, {s or 'mixed'}": (kinds, s, HELD_OUT) for s in scanners}
        groups |= {kind: ([kind], None, HELD_OUT[:20]) for kind in unusual}
        for draw in range(10):
            source = scanners[draw % 2] if study == "FDG" else None
            features, y, people, _ = training_set(kinds, 40, draw, source)
            check, own = OutlierCheck.fit(features, y, people, 0), {}
            for title, (tested, scanner, names) in groups.items():
                rows = [(n, kind, scanner_for(n, scanner), 0) for n in names for kind in tested]
                given = [
                    r for r in rows if processed(*r[:3]) and not check.reason(gathered([r])[0])
                ]
                own[title] = 1 - len(given) / len(rows)
            shares.append(own)
        print(study, pd.DataFrame(shares).mean().round(3).to_dict())


def confounds():
    """What `run` concludes, when a share of each class of 30 was scanned on its own scanner."""
    cases = {
        "nobody ill, 100%": (("healthy", "healthy"), 1),
        "nobody ill, 80%": (("healthy", "healthy"), 0.8),
        "disease, 80%": (STUDIES["FDG"], 0.8),
        "disease, one scanner": (STUDIES["FDG"], None),
    }
    for title, (kinds, share) in cases.items():
        found = []
        for draw in range(10):
            rows = []
            for at, name in enumerate(
                np.random.default_rng(draw).permutation(TUNING)[:60].tolist()
            ):
                on_old = draw % 2 if share is None else (at % 2 == 1) == (at < 60 * share)
                rows.append((name, kinds[at % 2], ("sharp", "old")[int(on_old)], at % 2))
            features, y, people, qc_metrics = gathered(rows)
            split = split_people(y.astype(str), people, np.zeros_like(y), 5, 0)
            try:
                scanners = check_scanners(pd.Series([""] * len(y)), qc_metrics, split)
            except PetvitError:
                found.append({"refused": 1})
                continue
            predictions, _ = predict_out_of_fold(
                lambda _, features=features: features, y, people, split.folds[0], fitted
            )
            own = {"refused": 0, "flagged": int(bool(scanners.signs))}
            for name in ("elm", "voxel"):
                within = score_within(predictions[name], scanners.numbers)["auc"].mean
                overall = roc_auc_score(y, predictions[name].probabilities[:, 1])
                own |= {f"{name} overall": overall, f"{name} within": within}
            found.append(own)
        print(title, pd.DataFrame(found).mean().round(2).to_dict())


def speed():
    """CPU seconds a scan on one core, in float32, after a first scan has warmed both up."""
    seconds = []
    for name in HELD_OUT[:11]:
        scan, start = raw_scan(name, "healthy", "middle"), time.process_time()
        suvr, middle = normalise(scan, "fdg", RECIPE.preprocess).suvr, time.process_time()
        features_of(suvr, "fdg", torch.float32)
        seconds.append((middle - start, time.process_time() - middle))
    preprocessing, features = np.mean(seconds[1:], axis=0)
    print(
        f"preprocessing {preprocessing:.2f} s, features {features:.2f} s: "
        f"{features / preprocessing:.2f} of it"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    FOLDER = Path(sys.argv[1])
    FOLDER.mkdir(parents=True, exist_ok=True)
    parts = {
        part.__name__: part for part in (accuracy, transfer, z_scores, withheld, confounds, speed)
    }
    for part in sys.argv[2:] or parts:
        parts[part]()
