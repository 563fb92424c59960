"""A real `dask scheduler` and `dask worker` processes."""

import socket

import pandas as pd
import pytest
from distributed import Client
from processes import dask_cluster, entries, fatal_scan, finish, kill, start, until

import petvit
from petvit.execution import pools
from petvit.storage.tables import write_table

pytestmark = pytest.mark.slow


def same_results(ours, theirs):
    for name in ("predictions.tsv", "regions.tsv", "regional_means.tsv"):
        tables = (pd.read_csv(folder / name, sep="\t") for folder in (ours, theirs))
        pd.testing.assert_frame_equal(*tables, atol=1e-5)


def test_results_equal_the_local_ones_when_a_worker_is_killed(
    trained, training, backbone, tmp_path
):
    write_table(tmp_path / "cohort.tsv", training)
    with dask_cluster(tmp_path, threads=[1, 2]) as (address, _, first, _):
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2)
        out, options = tmp_path / "out", ["--set", f"encoder.backbone={backbone}"]
        process = start("run", tmp_path / "cohort.tsv", "-o", out, "--scheduler", address, *options)
        until(lambda: len(entries(out)) >= 3)
        assert not process.children()  # so the cluster is doing the work
        kill(first)
        assert len(entries(out)) < len(training)
        assert finish(process)[0] == 0
    same_results(out, trained.folder)


def test_a_client_from_python(training, small, tmp_path, monkeypatch):
    table, options = training[:3].astype(object), small | {"cache": tmp_path / "cache"}
    local = petvit.preprocess(training[:4], tmp_path / "local", features=True, **small)
    with (
        dask_cluster(tmp_path, threads=[2]) as (address, *_),
        Client(address, set_as_default=False) as client,
    ):
        options["scheduler"] = client
        there = petvit.preprocess(table, tmp_path / "out", features=True, **options)
        pd.testing.assert_frame_equal(
            there.regional_means, local.regional_means[:3], check_exact=True
        )
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(counts.values()) == 6  # preprocessing and features

        table.at[2, "pet"] = fatal_scan(training["pet"][3])
        result = petvit.preprocess(table, tmp_path / "out", **options)
        assert list(result.scans["status"]) == ["ok", "ok", "failed"]
        assert "a worker died on it" in result.scans["reason"][2]

        monkeypatch.setattr(pools, "installation", lambda: "another")
        with pytest.raises(petvit.PetvitError, match="another version of petvit"):
            petvit.preprocess(training[4:5], tmp_path / "out", **options)
        assert client.status == "running"


def test_a_scheduler_that_goes_away_or_is_not_there(training, tmp_path):
    out, scans = tmp_path / "out", [*training["pet"], "--tracer", "fdg"]
    with dask_cluster(tmp_path, threads=[1]) as (address, scheduler, _):
        process = start("preprocess", *scans, "-o", out, "--scheduler", address)
        until(lambda: entries(out))
        kill(scheduler)
        status, said = finish(process)
    assert status == 2 and "the Dask scheduler has gone" in said
    assert entries(out)

    with socket.socket() as unused, pytest.raises(petvit.PetvitError, match="cannot reach a Dask"):
        unused.bind(("127.0.0.1", 0))
        petvit.preprocess(training, out, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
