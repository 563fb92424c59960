"""Whatever stops a command, earlier results stay as they were and it can carry on."""

import os
import resource
import shutil
import signal

import pandas as pd
import psutil
import pytest
from processes import contents, entries, fatal_scan, finish, start, until

import petvit
from petvit.execution.parallel import each
from petvit.execution.pools import Pool
from petvit.storage.tables import write_table


@pytest.fixture
def command(training, backbone, tmp_path):
    write_table(tmp_path / "cohort.tsv", training)
    options = ["--set", f"encoder.backbone={backbone}", "--jobs", 2]
    return ["run", tmp_path / "cohort.tsv", "-o", tmp_path / "out", *options]


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_stopped_at_each_stage_it_ends_with_the_same_predictions(command, trained, tmp_path):
    out = tmp_path / "out"
    moments = [
        (signal.SIGINT, lambda: len(entries(out)) >= 2),
        (signal.SIGKILL, lambda: len(entries(out)) >= 6),
        (signal.SIGTERM, lambda: len(entries(out)) >= 17),  # among the features
        (signal.SIGKILL, lambda: any(out.glob(".petvit.draft/derivatives/*/*/*/*evidence*"))),
    ]
    for number, moment in moments:
        kept, process = {file: file.stat().st_mtime_ns for file in entries(out)}, start(*command)
        until(moment)
        workers = process.children(recursive=True)
        if number == signal.SIGINT:  # as a terminal sends it
            os.killpg(process.pid, number)
        else:
            process.send_signal(number)
        status, said = finish(process)
        if number != signal.SIGKILL:
            assert status == 128 + number and "repeat the command to carry on" in said
        until(lambda workers=workers: not any(map(alive, workers)))
        assert not (out / "predictions.tsv").exists()
        assert kept == {file: file.stat().st_mtime_ns for file in kept}

    status, said = finish(start(*command))
    assert status == 0 and "Preprocessing" not in said and "Features" not in said
    ours, theirs = (pd.read_csv(f / "predictions.tsv", sep="\t") for f in (out, trained.folder))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)
    assert not (out / ".petvit.draft").exists()


@pytest.mark.slow
def test_a_full_disk_and_a_second_run_leave_earlier_results(command, training, small, tmp_path):
    out = petvit.run(training[:12], tmp_path / "out", **small).folder
    before, command = contents(out), [*command, "--cache", small["cache"]]

    def no_room():  # for the model, which is written after every scan's images
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * 10**6,) * 2)

    status, said = finish(start(*command, preexec_fn=no_room))
    assert status == 2 and "model.safetensors: the disk or your quota is full" in said
    assert contents(out) == before

    process = start(*command)
    until((out / ".petvit.draft").exists)
    process.suspend()
    with pytest.raises(petvit.PetvitError, match="another petvit is writing"):
        petvit.run(training[:14], out, **small)
    process.resume()
    assert finish(process)[0] == 0
    assert len(pd.read_csv(out / "predictions.tsv", sep="\t")) == len(training)


@pytest.mark.slow
def test_a_read_only_output(training, quiet, tmp_path):
    out = petvit.preprocess(training[:1], tmp_path / "out", **quiet).folder
    before, scans = contents(out), [*training["pet"][:2], "--tracer", "fdg"]
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if prefix and not shutil.which("setpriv"):
        pytest.skip("nothing is read-only to root")
    for folder in (out / "derivatives", out):
        folder.chmod(0o555)
        process = start("preprocess", *scans, "-o", out, "--cache", quiet["cache"], prefix=prefix)
        status, said = finish(process)
        assert status == 2 and "it is read-only" in said
        assert contents(out) == before


@pytest.mark.slow
def test_a_scan_that_kills_its_worker_fails_alone(training, quiet, tmp_path):
    table = training[:9].astype(object)
    table.at[1, "pet"] = fatal_scan(training["pet"][1])
    sound = petvit.preprocess(training[:9], tmp_path / "sound", **quiet).regional_means
    for _ in range(2):  # the second time it is the only one left, and must still get a worker
        result = petvit.preprocess(table, tmp_path / "out", jobs=2, progress=False)
        assert list(result.failed["subject"]) == ["sub-002"]
        assert "a worker died on it" in str(result)
        expected = sound.drop(1).reset_index(drop=True)
        pd.testing.assert_frame_equal(result.regional_means, expected, check_exact=True)


def test_workers_that_always_die_stop_the_command():
    class Doomed(Pool):
        deaths = (MemoryError,)

        def result(self, future):
            raise MemoryError

    with pytest.raises(petvit.PetvitError, match="one scan after another"):
        list(each(abs, ((n, (n,)) for n in range(5000)), Doomed(), print))
