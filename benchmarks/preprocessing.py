"""Simulated accuracy: python -m benchmarks.preprocessing [PART]...."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import petvit
from benchmarks import anatomy, heads, varied
from petvit.brain.atlas import aal2
from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask
from petvit.errors import ScanError
from petvit.preprocessing.anatomy.agreement import agreement, disagreement
from petvit.preprocessing.anatomy.anatomy import align
from petvit.preprocessing.anatomy.ct import ct_anatomy
from petvit.preprocessing.anatomy.t1 import t1_anatomy
from petvit.preprocessing.centiloid import centiloid_metrics
from petvit.preprocessing.motion import realign
from petvit.preprocessing.pipeline import normalise
from petvit.preprocessing.registration.image import brightness, level
from petvit.scans.reading import read_scan
from petvit.scans.scan import Scan
from petvit.simulation.uptake import paint

SETTINGS = petvit.load_recipe().preprocess


def table_of(function, count):
    parts = Parallel(-1)(delayed(function)(number) for number in range(count))
    return pd.DataFrame([row for rows in parts for row in rows])


def suvr(warped):
    return centiloid_metrics(warped, "fbb")["cortical_suvr"]


def one_varied(number):
    name, kind, scan, tracer, _, affine = varied.numbered_scan(number)
    row = {"kind": kind, "held_out": heads.held_out(name)}
    try:
        result = normalise(scan, tracer, SETTINGS)
    except ScanError as error:
        return [row | {"reason": str(error)}]
    if not result.qc_failure:
        row["dice"] = heads.mean_dice((heads.real_head(name)[1], affine), result.warp.positions())
    return [row | {"reason": result.qc_failure}]


def five_hundred():
    table = table_of(one_varied, 500)
    for by in ("kind", "held_out"):
        print(table.groupby(by)["dice"].agg(["size", "count", "mean", "min"]).round(3))
    print(table.dropna(subset="reason").to_string())


def one_head(number):
    """FDG and four amyloid loads, by every route and with the next head's T1."""
    rng, names = np.random.default_rng([4, number]), heads.head_names()
    name, rows = names[number], []
    head, labels = heads.real_head(name)
    (t1, t1_move), (ct, ct_move) = (
        anatomy.elsewhere(anatomy.image_of(name, route, rng), rng) for route in ("t1", "ct")
    )
    fitted = {"t1": (t1_anatomy(t1), t1_move), "ct": (ct_anatomy(ct), ct_move)}
    stranger = t1_anatomy(anatomy.t1_of(names[number - 1]))
    for tracer, load in [
        ("fdg", 0.1),
        *(("fbb", x) for x in np.arange(4) * 0.35 + rng.uniform(0, 0.35, 4)),
    ]:
        scan, _, affine = heads.scan_head(name, rng, tracer, load)
        alone, levelled = normalise(scan, tracer, SETTINGS), level(scan, brightness(scan))
        row = {"held_out": heads.held_out(name), "tracer": tracer, "load": load}
        row |= {"suvr true": heads.true_suvr(scan, labels, affine), "suvr pet": suvr(alone.warped)}
        for route, (own, move) in fitted.items():
            matrix, placed = align(own, levelled, alone.warp), move @ head.grid.affine
            own = own.moved(matrix)
            row[f"dice {route}"] = heads.mean_dice((labels, affine), own.warp.positions())
            row[f"mm {route}"] = anatomy.error_mm(
                matrix, affine @ np.linalg.inv(placed), labels, placed
            )
            row[f"suvr {route}"] = suvr(np.nan_to_num(own.warp.resample(scan)))
            figures = agreement(alone.warped, alone.warp, route, own)
            row[f"refused {route}"] = bool(disagreement(figures))
        wrong = stranger.moved(align(stranger, levelled, alone.warp))
        figures = agreement(alone.warped, alone.warp, "t1", wrong)
        rows.append(row | {"refused stranger": bool(disagreement(figures))})
    own = fitted["t1"][0].moved(np.linalg.inv(t1_move))
    true = replace(own, parts=anatomy.true_parts(name), grid=head.grid)
    for kind, (tracer, severity) in heads.KINDS.items():
        shares = anatomy.recovered(name, tracer, severity, [true, own], rng)
        rows.append(
            {"pvc": kind} | dict(zip(("none", "true maps", "own maps"), shares, strict=True))
        )
    return rows


def routes():
    table = table_of(one_head, 20)
    print(
        table.groupby("pvc")[["none", "true maps", "own maps"]]
        .agg(["mean", "min", "max"])
        .round(3)
        .T
    )
    table = table.dropna(subset="tracer")
    scores = table.filter(regex="dice|mm|refused").astype(float)
    print(scores.agg(["mean", "min", "max"]).round(3).T)
    print("Not tuned on:", scores[table["held_out"].astype(bool)].mean().round(3).to_dict())
    amyloid = table[table["tracer"] == "fbb"]
    for title, part in (
        ("All", amyloid),
        ("Not tuned on", amyloid[amyloid["held_out"].astype(bool)]),
    ):
        print(title, "R2:", (part.filter(like="suvr").corr()["suvr true"] ** 2).round(3).to_dict())
    for title, part in (("All", amyloid), ("Strongly positive", amyloid[amyloid["load"] > 1.05])):
        change = abs(part[["suvr t1", "suvr ct"]].div(part["suvr pet"], axis=0) - 1)
        print(title, "change from the PET route:", change.mean().round(3).to_dict())


def one_wasted(number):
    rng, name = np.random.default_rng([7, number]), heads.head_names()[number]
    scan, rows = heads.scan_head(name, rng, *heads.AWKWARD["severe"])[0], []
    for route in ("t1", "ct"):
        settings = SETTINGS.model_copy(update={"route": route})
        result = normalise(scan, "fdg", settings, **{route: anatomy.wasted(name, route, rng)})
        rows.append({"route": route, "reason": result.qc_failure} | result.qc_metrics)
    return rows


def atrophy():
    table = table_of(one_wasted, 20)
    print(table.groupby("route")["reason"].agg(["size", "count"]), set(table["reason"].dropna()))
    print(table.filter(regex="jacobian|gap|match").agg(["min", "max"]).round(2))


def one_moving(number):
    rng, name = np.random.default_rng([5, number]), heads.head_names()[number]
    head, labels = heads.real_head(name)
    rows = []
    for tracer in ("fdg", "fbb"):
        frames, truth, affine = anatomy.moving_frames(head, tracer, rng, noise=0.25)
        pairs = list(zip(realign(frames).matrices, truth, strict=True))[1:]
        rows += [{"tracer": tracer, "mm": anatomy.error_mm(*p, labels, affine)} for p in pairs]
    return rows


def motion():
    print(table_of(one_moving, 20).groupby("tracer")["mm"].agg(["mean", "max"]).round(2))


def one_positive(number):
    name = heads.head_names()[number]
    head = heads.real_head(name)[0]
    activity = head.grid.smooth(paint(head, "fbb", 1.3, np.random.default_rng(number)), 6)
    warp = t1_anatomy(anatomy.t1_of(name)).warp
    return [{"image": np.nan_to_num(warp.resample(Scan(activity, head.grid.affine)))}]


def back_to_mni():
    rng, fdg = np.random.default_rng(6), read_scan(heads.DATA / "group-pet/fdg.nii.gz")
    as_it_is, normalised = (normalise(fdg, "fdg", SETTINGS, in_mni=mni) for mni in (True, False))
    average = MNI.smooth(np.mean(table_of(one_positive, 10)["image"].tolist(), axis=0), 8)
    sizes = np.bincount(aal2().labels[brain_mask()])[1:]
    for _ in range(3):
        regional = normalise(heads.moved(fdg, rng), "fdg", SETTINGS).suvr.regional
        for title, result in (
            ("as its header places it", as_it_is),
            ("normalised", normalised),
        ):
            change = abs(regional / result.suvr.regional - 1)
            print(
                f"FDG against itself {title}: median {np.median(change):.1%}, "
                f"mean {change.mean():.1%}, by volume {np.average(change, weights=sizes):.1%}, "
                f"most {change.max():.1%}"
            )
        back = normalise(heads.moved(Scan(average, MNI.affine), rng), "fbb", SETTINGS)
        print(f"Positive average: SUVR {suvr(average):.3f} returns as {suvr(back.warped):.3f}")


if __name__ == "__main__":
    parts = {
        "varied": five_hundred,
        "routes": routes,
        "atrophy": atrophy,
        "motion": motion,
        "return": back_to_mni,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
