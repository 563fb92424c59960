import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

import petvit
from petvit.cli import app


def invoke(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def in_new_process(*arguments, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "petvit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--help"], 0),
        (["run"], 2),
        (["run", "gone.tsv", "-o", "unused"], 2),
        (["run", __file__, "-o", "unused", "--set", "slices.strid=4"], 2),
        (["run", __file__, "-o", "unused", "--dates", "any"], 2),
        (["predict", __file__, __file__, "-o", "unused", "--tracer", "water"], 2),
        (["pretrain", __file__, "-o", "unused", "--set", "slices.size=1"], 2),
        (["demo", "--device", "gpu"], 2),
    ],
)
def test_help_and_usage_errors_do_not_import_torch(arguments, status):
    done = in_new_process(*arguments)
    assert done.returncode == status
    assert "petvit.cli" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.slow
@pytest.mark.draws
def test_the_demo_with_real_weights_then_predict_in_a_new_process(other_study, tmp_path):
    demo = invoke("demo", "-o", tmp_path / "demo", "--people", 10)
    assert demo.exit_code == 0
    assert "SIMULATED" in demo.stdout
    assert "remaining" in demo.stderr
    model = tmp_path / "demo" / "model"
    assert sorted(path.name for path in model.iterdir()) == ["model.json", "model.safetensors"]
    backbone = json.loads((model / "model.json").read_text())["recipe"]["encoder"]["backbone"]
    assert backbone == "vit_small_patch16_224.dino"

    scans = list(other_study["pet"][:2])
    done = in_new_process("predict", model, *scans, "-o", tmp_path / "new")
    assert done.returncode == 0
    assert "AD is predicted when its probability is above 0.500" in done.stdout
    there = pd.read_csv(tmp_path / "new" / "predictions.tsv", sep="\t")
    here = petvit.predict(model, scans, tmp_path / "here", progress=False).predictions
    assert list(there["p_AD"]) == pytest.approx(list(here["p_AD"]), abs=1e-6)
    assert there["p_AD"][0] < there["p_AD"][1]


def test_the_demo_simulates_a_cohort_and_runs_it(backbone, quiet, tmp_path):
    settings = ["--set", f"encoder.backbone={backbone}", "--set", "evaluate.folds=3"]
    demo = invoke("demo", "-o", tmp_path, "--people", 6, "--cache", quiet["cache"], *settings)
    assert demo.exit_code == 0 and "SIMULATED" in demo.stdout
    cohort, predictions = (
        pd.read_csv(tmp_path / name, sep="\t")
        for name in ("simulated/cohort.tsv", "predictions.tsv")
    )
    assert len(cohort) == 6 and list(predictions["subject"]) == list(cohort["subject"])


def test_weights_that_cannot_be_downloaded_get_advice(simulated, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = in_new_process("run", simulated.cohort, "-o", tmp_path / "out", **offline)
    assert done.returncode == 2
    assert "--set encoder.backbone=FOLDER" in done.stderr
    assert "Traceback" not in done.stderr


def test_exit_status_1_when_a_scan_fails(trained, tmp_path):
    bad = tmp_path / "\x1b[31m[bold].nii"
    bad.write_text("no")
    for command in (["preprocess", bad, "--tracer", "fdg"], ["predict", trained.folder, bad]):
        done = invoke(*command, "-o", tmp_path / command[0])
        assert done.exit_code == 1
        assert "\\x1b[31m[bold]: the file is damaged" in done.stdout


def test_exit_status_2_and_a_traceback_only_with_debug(tmp_path):
    arguments = "run", tmp_path / "gone.tsv", "-o", tmp_path / "out"
    done = invoke(*arguments)
    assert done.exit_code == 2
    assert done.stderr.startswith("Error: there is no such file or folder")
    assert isinstance(invoke(*arguments, "--debug").exception, petvit.PetvitError)
