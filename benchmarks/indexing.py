"""Time `petvit cohort` on 5,000 scans and 20,000 visits: python -m benchmarks.indexing."""

import resource
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

PLACES = {
    "ADNI": "{id}/Coreg,_Avg,_Std_Img_and_Vox_Siz,_Uniform_Resolution/{day}_09_30_00.0/I{n}/a.dcm",
    "BIDS": "sub-{id}/ses-{n}/pet/sub-{id}_ses-{n}_trc-fdg_pet.nii.gz",
    "other": "{id}/fdg_{day}.nii.gz",
}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(folder):
    rng = np.random.default_rng(0)
    for layout, place in PLACES.items():
        rows = []
        for person in range(2500):
            name = f"{person % 60:03}_S_{person:04}" if layout == "ADNI" else f"P{person}"
            first = date(2006, 1, 1) + timedelta(int(rng.integers(4000)))
            days, converts = [first + timedelta(183 * n) for n in range(8)], rng.integers(1, 14)
            rows += [
                (name, day, ("MCI", "Dementia")[int(n >= converts)], 28 - n)
                for n, day in enumerate(days)
            ]
            for n, day in enumerate(days[:2]):
                path = folder / layout / place.format(id=name, day=day, n=n)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            if layout == "BIDS":
                sessions = f"session_id\tacq_time\nses-0\t{days[0]}\nses-1\t{days[1]}\n"
                (folder / layout / f"sub-{name}/sub-{name}_sessions.tsv").write_text(sessions)
        (folder / layout / "dataset_description.json").write_text("{}")
        time.sleep(2)  # as long as a changed folder is distrusted
        table = folder / f"{layout}.csv"
        headers = ["PTID", "EXAMDATE"] if layout == "ADNI" else ["subject", "date"]
        pd.DataFrame(rows, columns=[*headers, "DX", "MMSE"]).to_csv(table, index=False)
        command = [sys.executable, "-m", "petvit", "cohort", folder / layout, "--table", table]
        start, used = time.perf_counter(), cpu_seconds()
        said = subprocess.check_output(
            [*command, "--label=conversion", "-o", folder / f"{layout}.tsv"], text=True
        )
        seconds = f"{time.perf_counter() - start:.1f} s, {cpu_seconds() - used:.1f} s of CPU"
        print(f"{layout}: {seconds}. {said.splitlines()[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
