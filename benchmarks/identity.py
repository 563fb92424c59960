"""How well one person is found under two names, and whether false matches chain.

python -m benchmarks.identity FOLDER, which keeps the fingerprints for another run.
"""

import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import heads
from petvit.preprocessing.fingerprint import shape_points
from petvit.preprocessing.matching import people_by_anatomy, scored_pairs
from petvit.preprocessing.pipeline import normalise
from petvit.recipe import load_recipe
from petvit.scans.scan import Scan

TRACERS = ("fdg", "fbb")
GRAIN_BYTES, SECTORS, DONORS = 1024, 24, 40


def fingerprint_of(name, number, tracer, session):
    """Disease worsens between the sessions, and a third of the scans are smoothed by 6 mm."""
    seed = [number, TRACERS.index(tracer)]
    person, rng = np.random.default_rng(seed), np.random.default_rng([*seed, session])
    if tracer == "fdg":
        severity = person.uniform(0, 0.3) + session * rng.uniform(0, 0.1)
    else:
        severity = person.choice([0, 1]) * person.uniform(0.2, 1.2) + session * rng.uniform(0, 0.25)
    scan = heads.scan_head(name, rng, tracer, severity)[0]
    if smoothed_mm := float(rng.choice([0, 0, 6])):
        scan = Scan(scan.grid.smooth(scan.voxels, smoothed_mm), scan.affine)
    return normalise(scan, tracer, load_recipe().preprocess, smoothed_mm).fingerprint


def fingerprints(folder, tracer):
    """Shaped (heads, 2 sessions, bytes), in the order of the heads' names."""
    path, names = folder / f"{tracer}.npy", heads.head_names() + heads.people_names()
    if not path.exists():
        made = {
            name: [fingerprint_of(name, number, tracer, session) for session in range(2)]
            for number, name in enumerate(names)
        }
        np.save(path, [made[name] for name in sorted(names)])
    return np.load(path)


def draws(own, tracer, people, twice, rounds, rng):
    """In cohorts of `people`, of whom some are there `twice`: the share found, and false sets."""
    found = false = 0
    for _ in range(rounds):
        chosen = rng.permutation(len(own))[:people]
        sessions = rng.integers(2, size=people)
        rows = np.r_[own[chosen, sessions], own[chosen[:twice], 1 - sessions[:twice]]]
        names = [f"{n} a" for n in range(people)] + [f"{n} b" for n in range(twice)]
        sets = people_by_anatomy(rows, np.array(names), tracer)
        right = sum(len({name.split()[0] for name in names}) == 1 for names in sets)
        found, false = found + right, false + len(sets) - right
    return f"{found} of {twice * rounds} found, {false} false in {rounds} cohorts"


def mosaics(real, count, rng):
    """Stand-ins for different people: each sector is that of a real scan like a chosen one.

    They share a scanner's and a disease's traits, and whole sectors too, which people do not.
    """
    bits = np.unpackbits(real[:, :GRAIN_BYTES], axis=1).astype(float)
    nearest = np.argsort(-np.corrcoef(bits - bits.mean(axis=0)), axis=1)[:, :DONORS]
    strains = 6 * int(shape_points().sum())
    sector = np.r_[
        np.arange(GRAIN_BYTES) * SECTORS // GRAIN_BYTES, np.arange(strains) * SECTORS // strains
    ]
    donors = rng.integers(DONORS, size=(count, SECTORS))
    chosen = nearest[rng.integers(len(real), size=(count, 1)), donors]
    return real[chosen[:, sector], np.arange(real.shape[1])]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for tracer in TRACERS:
        rng, everyone = np.random.default_rng(0), fingerprints(folder, tracer)
        for people, twice, rounds in ((120, 120, 1), (120, 0, 100), (40, 10, 100), (10, 1, 100)):
            outcome = draws(everyone, tracer, people, twice, rounds, rng)
            print(f"{tracer}, {people} people and {twice} of them twice: {outcome}")
        strangers, names = mosaics(everyone[:, 0], 5000, rng), np.arange(5000).astype(str)
        start = time.perf_counter()
        sets = people_by_anatomy(strangers, names, tracer)
        seconds = time.perf_counter() - start
        best = max(match.score for match in scored_pairs(strangers, names))
        print(
            f"{tracer} 5,000 stand-ins: {len(sets)} false sets, the largest of "
            f"{max(map(len, sets), default=0)}; best score {best:.2f}; {seconds:.0f} s"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
