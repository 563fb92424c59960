"""Estimated resolution, and harmonising: python -m benchmarks.resolution [HEADS | calibrate]."""

import sys
from itertools import product

import numpy as np
import pandas as pd

from benchmarks import heads, population
from petvit.brain.grid import FWHM_PER_SIGMA
from petvit.brain.tissues import brain_mask
from petvit.preprocessing import resolution
from petvit.preprocessing.pipeline import normalise
from petvit.preprocessing.reference import reference_region
from petvit.preprocessing.spectrum import brain_spectrum
from petvit.preprocessing.suvr import compute_suvr
from petvit.recipe import load_recipe
from petvit.simulation.uptake import paint

SETTINGS = load_recipe().preprocess
STATES = {"healthy": "fdg", "severe": "fdg", "negative": "fbb", "positive": "fbb"}
SCANNERS = ["sharp", "bone", "old"]
METRICS = ["error_mm", "transaxial_mm", "axial_mm", "noise", "noise_grain_mm", "scatter"]


def held_out_names():
    return list(filter(population.held_out, population.names()))


def true_mm(scanner):
    return np.prod(population.SCANNERS[scanner].fwhm_mm) ** (1 / 3)


def normalised(name, state, scanner):
    """One scan's result. A head has one pose and one draw of noise on a scanner, in every state.

    Severe disease takes 40% at its heart. A positive cortex is 80% to 140% above a negative one.
    """
    number = population.names().index(name)
    rng = np.random.default_rng(number)
    if STATES[state] == "fdg":
        disease = "alzheimer" if state == "severe" else "healthy"
        activity = population.uptake(name, disease, rng, severity=0.4)
    else:
        load = rng.uniform(0.8, 1.4)
        activity = paint(heads.real_head(name)[0], "fbb", load if state == "positive" else 0, rng)
    rng = np.random.default_rng([number, SCANNERS.index(scanner)])
    scan, _ = population.scan(name, activity, population.SCANNERS[scanner], rng)
    return normalise(scan, STATES[state], SETTINGS)


def differences(sharp, old, tracer):
    """The RMS differences between one person's two scans, with and without harmonising."""
    reference = reference_region(SETTINGS, tracer).mask
    plain = [compute_suvr(scan.warped, reference, SETTINGS.smoothing_mm) for scan in (sharp, old)]
    for harmonised, (first, second) in [(False, plain), (True, (sharp.suvr, old.suvr))]:
        voxels = np.sqrt(np.mean((first.volume - second.volume)[brain_mask()] ** 2))
        regions = np.sqrt(np.mean((first.regional - second.regional) ** 2))
        yield {"tracer": tracer, "harmonised": harmonised, "voxels": voxels, "regions": regions}


def main(count=12):
    rows, pairs = [], []
    for name, state in product(held_out_names()[: int(count)], STATES):
        results = {scanner: normalised(name, state, scanner) for scanner in SCANNERS}
        for scanner, result in results.items():
            if result.qc_failure:
                print(f"{name}, {state}, {scanner}: {result.qc_failure}")
                continue
            error = result.qc_metrics["resolution_mm"] - true_mm(scanner)
            rows.append({"head": name, "state": state, "scanner": scanner, "error_mm": error})
            rows[-1] |= result.qc_metrics
        if results["sharp"].suvr and results["old"].suvr:
            pairs += differences(results["sharp"], results["old"], STATES[state])
    table = pd.DataFrame(rows)
    errors = table.groupby(["scanner", "state"], sort=False)["error_mm"]
    worst = {"worst": lambda e: e.abs().max(), "over_0.7": lambda e: (e.abs() > 0.7).sum()}
    print(errors.agg(scans="size", bias="mean", sd="std", **worst).round(2))
    print(table.groupby("scanner")[METRICS].agg(["mean", "std"]).round(3).to_string())
    by_state = table.set_index(["state", "scanner", "head"])[METRICS]
    for ill, well in [("severe", "healthy"), ("positive", "negative")]:
        change = (by_state.loc[ill] - by_state.loc[well]).groupby("scanner")
        print(f"{ill} less {well}", change.agg(["mean", "sem"]).round(3).to_string(), sep="\n")
    print(pd.DataFrame(pairs).groupby(["tracer", "harmonised"]).mean().round(4))


def calibrate(count=30):
    """Print the brain's own spectrum, from scans of tuning heads with a known blur and no noise."""
    rng, designs, targets = np.random.default_rng(0), [], []
    contrasts = [("fdg", 0.1), ("fdg", 0.3), *(("fbb", load) for load in (0, 0.4, 0.8, 1.2, 1.6))]
    for name in [name for name in population.names() if not population.held_out(name)][:count]:
        head, warp = heads.real_head(name)[0], None
        for tracer, severity in contrasts:
            fwhm_mm, voxel_mm = rng.uniform(4, 9), rng.uniform(2, 2.6)
            scanner = population.Scanner((fwhm_mm,) * 3, (voxel_mm,) * 3, noise=0, scatter=0.05)
            scan, pose = population.scan(name, paint(head, tracer, severity, rng), scanner, rng)
            warp = warp or normalise(scan, tracer, SETTINGS).warp.then(np.linalg.inv(pose))
            contrast = resolution.grey_white_contrast(np.nan_to_num(warp.then(pose).resample(scan)))
            variances = np.full(2, (fwhm_mm / FWHM_PER_SIGMA) ** 2)
            spectrum = brain_spectrum(scan, warp.then(pose))
            spectrum = spectrum.only(resolution.log_transfer(spectrum, variances) > -4)
            unblurred = spectrum.log_power - resolution.log_transfer(spectrum, variances)
            both = np.c_[resolution.anatomy_weights(spectrum, contrast), unblurred]
            weights = 1 / (1 / spectrum.count + 0.01)
            both = (both - np.average(both, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
            designs.append(both[:, :-1])
            targets.append(both[:, -1])
    table = np.linalg.lstsq(np.concatenate(designs), np.concatenate(targets), rcond=1e-6)[0]
    table = table.reshape(-1, len(resolution.FREQUENCIES))
    table[:-1] -= table[:-1, :1]
    print(table.round(2).tolist())


if __name__ == "__main__":
    calibrate() if sys.argv[1:] == ["calibrate"] else main(*sys.argv[1:])
