"""A tracer is one record."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest

import petvit
from petvit.brain.atlas import centiloid_voi
from petvit.errors import PetvitError
from petvit.tracers import AMYLOID, TRACERS, Tracer, tracer_in, tracer_named

# White matter binds it less than an amyloid tracer, and it has no Centiloid equation.
INVENTED = Tracer(
    family=replace(
        AMYLOID,
        name="invented PET",
        reference="cerebellar_grey",
        qc=replace(AMYLOID.qc, cerebellum_to_white=(0.3, 0.8)),
        simulation=replace(
            AMYLOID.simulation, uptake=AMYLOID.simulation.uptake | {"white": 1.7}, effect=0.4
        ),
    ),
    spellings=("inventamol", "xy123"),
    window=(80, 100),
    earliest=50,
)


def test_one_record_takes_a_new_tracer_through_simulation_and_preprocessing(monkeypatch, tmp_path):
    with pytest.raises(PetvitError, match="unknown tracer"):
        tracer_named("inventamol")
    monkeypatch.setitem(TRACERS, "invented", INVENTED)
    assert tracer_in("sub-01 [18F]XY-123 late") == "invented"

    options = {"jobs": 1, "progress": False}
    simulated = petvit.simulate(tmp_path / "scans", tracer="Inventamol", people=1, **options)
    result = petvit.preprocess(simulated.cohort, tmp_path / "out", **options)

    (scan,) = result.scans.to_dict("records")
    assert (scan["tracer"], scan["status"]) == ("invented", "ok")
    assert 0.3 < scan["cerebellum_to_white"] < 0.8
    assert "centiloid" not in scan or np.isnan(scan["centiloid"])
    suvr = nibabel.load(tmp_path / "out" / scan["image"]).get_fdata()
    assert suvr[centiloid_voi("CerebGry")].mean() == pytest.approx(1, abs=0.02)
