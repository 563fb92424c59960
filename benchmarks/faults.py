"""Simulated faults, and hard scans without any: python -m benchmarks.faults [SCANS_PER_KIND]."""

import sys
from dataclasses import dataclass, replace

import numpy as np

from benchmarks import exports, heads, lesions, varied
from benchmarks.preprocessing import SETTINGS, table_of
from petvit.errors import ScanError
from petvit.preprocessing.pipeline import normalise
from petvit.scans.scan import Scan

UNCORRECTED, DAMAGED = "not corrected for attenuation", "the reference region is damaged"


@dataclass(frozen=True)
class Kind:
    """How a kind of scan is made, and the words of its right reason. None means it must pass."""

    reason: str | None = None
    scales: object = None  # gives the factor by which uptake changes
    heats: object = None  # gives the mask that is made hot
    heat: tuple = (1, 2)  # over the brain's bright parts
    steps: tuple = ()  # what is done to the scan
    tracers: tuple = ("fdg", "fbb")
    reference: str = "auto"
    smoothed_mm: float = 0


def _cerebellar(scales):
    tracers = ("fbb", "fbb", "fdg")
    return Kind(DAMAGED, scales, tracers=tracers, reference="whole_cerebellum")


KINDS = {
    "uncorrected, reconstructed": Kind(UNCORRECTED, steps=(exports.uncorrected_reconstruction,)),
    "uncorrected, mean survival": Kind(UNCORRECTED, steps=(exports.uncorrected_survival,)),
    "uncorrected, by depth": Kind(UNCORRECTED, steps=(exports.uncorrected_depth,)),
    "uncorrected, stripped": Kind(
        UNCORRECTED, steps=(exports.uncorrected_reconstruction, exports.stripped)
    ),
    "top clipped": Kind("clipped", steps=(exports.top_clipped,)),
    "top clipped, resampled": Kind("clipped", steps=(exports.top_clipped_and_resampled,)),
    "bottom clipped": Kind("clipped", steps=(exports.bottom_clipped,)),
    "bottom clipped, resampled": Kind("clipped", steps=(exports.bottom_clipped_and_resampled,)),
    "cerebellar infarct": _cerebellar(lesions.cerebellar_infarct),
    "cerebellar hemisphere": _cerebellar(lesions.cerebellar_hemisphere),
    "midline infarct": _cerebellar(lesions.midline_infarct),
    "infarcts on both sides": _cerebellar(lesions.infarcts_on_both_sides),
    "pontine infarct": Kind(DAMAGED, lesions.pontine_infarct, reference="pons"),
    "missing slices": Kind("missing", steps=(exports.missing_slices,)),
    "stroke": Kind("stroke", lesions.stroke),
    "tumour": Kind("tumour", heats=lesions.tumour, heat=(2.5, 8)),
    "cut off": Kind("field of view", steps=(exports.cut_off,)),
    "uneven": Kind(steps=(exports.uneven,)),
    "hot neighbours": Kind(
        heats=lesions.hot_neighbours, steps=(exports.uneven, exports.honest_eight_bit)
    ),
    "thresholded": Kind(steps=(exports.thresholded,)),
    "stripped": Kind(steps=(exports.uneven, exports.stripped, exports.honest_eight_bit)),
    "stripped, resampled": Kind(steps=(exports.stripped_and_resampled,)),
    "smoothed": Kind(steps=(exports.uneven,), smoothed_mm=8),
    "lopsided": Kind(scales=lesions.lopsided, tracers=("fdg",)),
    "patchy": Kind(scales=lesions.patchy, steps=(exports.honest_eight_bit,)),
    "frontotemporal": Kind(scales=lesions.frontotemporal, tracers=("fdg",)),
    "large ventricles": Kind(scales=lesions.large_ventricles),
    "cerebellar atrophy": Kind(scales=lesions.cerebellar_atrophy, reference="cerebellar_grey"),
}


def faulty_scan(title, number):
    """A scan of a kind, its tracer and settings, and the side of its lesion.

    The checks were tuned on the even numbers, which take the first 50 heads of `people`.
    """
    kind, place = KINDS[title], list(KINDS).index(title)
    rng = np.random.default_rng([8, place, number])
    name = heads.people_names()[50 * (number % 2) + (place + 7 * (number // 2)) % 50]
    tracer = kind.tracers[number // 2 % len(kind.tracers)]
    brain = lesions.Brain.of(name, rng.choice([-1, 1]), rng)

    def change(activity):
        if kind.heats:
            level = np.quantile(activity[brain.cerebrum], 0.8) * rng.uniform(*kind.heat)
            return np.where(kind.heats(brain), level, activity)
        return activity * kind.scales(brain) if kind.scales else activity

    looks = ["plain"] * 4 + ["chin-up", "hot-marrow"]
    looks += ["severe"] if tracer == "fdg" else ["flat-head", "bright-scalp"]
    scan, _, _, affine = varied.varied_scan(name, rng, rng.choice(looks), tracer, change)
    tissue = scan.grid.resample(brain.tissue, affine, order=0)
    for step in kind.steps:
        scan = replace(scan, voxels=np.ascontiguousarray(step(scan, tissue, rng), np.float32))
    if kind.smoothed_mm:
        scan = Scan(scan.grid.smooth(scan.voxels, kind.smoothed_mm), scan.affine)
    settings = SETTINGS.model_copy(update={"reference": kind.reference})
    return scan, tracer, settings, "left" if brain.side < 0 else "right"


def outcome(title, reason):
    if not reason:
        return "passed"
    expected = KINDS[title].reason
    return "right reason" if expected and expected in reason else "other reason"


def one_of_each(number):
    rows = []
    for title, kind in KINDS.items():
        scan, tracer, settings, _ = faulty_scan(title, number)
        try:
            reason = normalise(scan, tracer, settings, kind.smoothed_mm).qc_failure
        except ScanError as error:
            reason = str(error)
        row = {"kind": title, "held_out": number % 2 == 1, "reason": reason}
        rows.append(row | {"outcome": outcome(title, reason)})
    return rows


def main(count=12):
    table = table_of(one_of_each, int(count))
    counts = table.groupby(["kind", "held_out", "outcome"], sort=False).size()
    print(counts.unstack(["held_out", "outcome"], fill_value=0).sort_index(axis=1).to_string())
    print(table[table["outcome"] == "other reason"].to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
