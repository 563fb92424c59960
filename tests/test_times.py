"""Frame times as files really hold them, and what the voxels show where the times leave doubt."""

import json
from datetime import timedelta
from itertools import pairwise

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from benchmarks.files import INJECTION, write_dicom, write_ecat
from petvit.errors import ScanError
from petvit.preprocessing.motion import realign
from petvit.scans.clocks import separate_starts
from petvit.scans.identity import digest, timing_facts
from petvit.scans.reading import read_pet
from petvit.scans.scan import Frames, Scan

AFFINE = np.diag([6.0, 6, 6, 1])
_RADIUS = np.linalg.norm((np.indices((34, 38, 30)).T - [17, 19, 15]) / [12, 15, 11], axis=-1).T
_CORTEX, _WHITE = (_RADIUS > 0.65) & (_RADIUS < 1), _RADIUS <= 0.65
LATE = ndimage.gaussian_filter(0.02 + _CORTEX + 1.8 * _WHITE, 0.7)
FLOW = ndimage.gaussian_filter(6.0 * _CORTEX + _WHITE, 0.7)


def spans(*edges):
    return list(pairwise(edges))


def steady(count, noise=0.15):
    rng = np.random.default_rng(0)
    return [LATE * rng.normal(1, noise, LATE.shape) for _ in range(count)]


def dynamic(minutes):
    return [LATE + FLOW * np.exp(-(start + end) / 30) for start, end in minutes]


def nifti(folder, frames, name="pet", **sidecar):
    path = folder / f"{name}.nii"
    nib.Nifti1Image(np.stack(frames, -1).astype(np.float32), AFFINE).to_filename(path)
    if sidecar:
        path.with_suffix(".json").write_text(json.dumps(sidecar))
    return path


def timed(minutes, unit=60):
    starts = [start * unit for start, _ in minutes]
    return {"FrameTimesStart": starts, "FrameDuration": [(b - a) * unit for a, b in minutes]}


@pytest.fixture(params=["sidecar", "dicom", "ecat"])
def from_injection(request, tmp_path):
    """Saves frames in a file that says the scan began at the injection."""

    def save(frames, minutes):
        if request.param == "sidecar":
            return nifti(tmp_path, frames, InjectionStart=0, **timed(minutes))
        if request.param == "ecat":
            return write_ecat(tmp_path / "a.v", frames, (6, 6, 6), minutes, position=3)
        moment = INJECTION + timedelta(seconds=20)
        write_dicom(tmp_path, frames, AFFINE, minutes, tracer="", injection=moment, enhanced=True)
        return tmp_path

    return save


@pytest.mark.parametrize(
    ("tracer", "minutes"),
    [("fbb", [(0, 20)]), ("fdg", spans(*range(0, 35, 5))), ("pib", spans(0, 10, 20, 30))],
)
def test_late_frames_said_to_begin_at_the_injection_are_all_used(from_injection, tracer, minutes):
    read = read_pet(from_injection(steady(len(minutes)), minutes), tracer)
    assert (len(read.scans), read.minutes) == (len(minutes), None)


def test_a_dynamic_scan_from_the_injection_gets_its_late_window(from_injection):
    minutes = spans(0, 10, 30, 60, 90, 100, 110)
    assert read_pet(from_injection(dynamic(minutes), minutes), "fbb").minutes == (90, 110)


def test_a_short_early_scan_does_not_pass_as_late(from_injection):
    minutes = spans(0, 2, 5, 10)
    with pytest.raises(ScanError, match="early-phase"):
        read_pet(from_injection(dynamic(minutes), minutes), "fbb")


def test_an_early_scan_without_an_injection_time_does_not_pass_as_late(tmp_path):
    minutes = spans(0, 5, 10, 15, 20)
    with pytest.raises(ScanError, match="early-phase"):
        read_pet(nifti(tmp_path, dynamic(minutes), **timed(minutes)), "fbb")


def test_untimed_frames_are_averaged_only_if_they_are_all_late(tmp_path):
    with pytest.raises(ScanError, match="the frames differ and have no times"):
        read_pet(nifti(tmp_path, dynamic(spans(0, 10, 30, 60, 90))), "fbb")
    moved = [ndimage.shift(f, [0.5 * n, 0, -0.3 * n], order=1) for n, f in enumerate(steady(4))]
    decayed = [frame * 0.7**n for n, frame in enumerate(moved)]
    assert read_pet(nifti(tmp_path, decayed), "pib").weights == (0.25,) * 4


def test_untimed_early_frames_are_known_even_if_each_has_its_own_scale(tmp_path):
    frames = [frame / frame.mean() for frame in dynamic(spans(0, 10, 30, 60, 90))]
    with pytest.raises(ScanError, match="the frames differ and have no times"):
        read_pet(nifti(tmp_path, frames), "fbb")


def test_one_frame_in_milliseconds_beside_an_injection_in_seconds(tmp_path):
    path = nifti(tmp_path, [LATE], InjectionStart=-5400, **timed([(0, 20)], 60_000))
    assert read_pet(path, "fbb").minutes == (90, 110)


MINUTES = spans(0, 10, 30) + spans(90, 95, 110)
SECONDS, MILLISECONDS = timed(MINUTES), timed(MINUTES, 60_000)


@pytest.mark.parametrize(
    "sidecar",
    [
        MILLISECONDS,
        SECONDS | {"FrameDuration": MILLISECONDS["FrameDuration"]},
        SECONDS | {"FrameTimesStart": [*SECONDS["FrameTimesStart"], 6600]},
        SECONDS | {"FrameTimesStart": [0] * 4, "FrameReferenceTime": [0, 600, 5400, 5700]},
        SECONDS | {"FrameTimesStart": [0] * 4, "FrameReferenceTime": [3e5, 12e5, 555e4, 615e4]},
    ],
)
def test_sidecars_that_say_the_same_in_other_ways(tmp_path, sidecar):
    frames = [0 * LATE, *dynamic(MINUTES)[1:]]  # the empty frame is not used
    read = read_pet(nifti(tmp_path, frames, InjectionStart=0, **sidecar), "fbb")
    assert (read.minutes, read.weights) == ((90, 110), (0.25, 0.75))


def test_frames_counted_from_the_scans_start_while_time_zero_is_the_injection(tmp_path):
    path = nifti(tmp_path, steady(2), InjectionStart=0, **timed(spans(0, 10, 20)))
    before = digest(path), timing_facts(path)
    nifti(tmp_path, steady(2), InjectionStart=0, ScanStart=5400, **timed(spans(0, 10, 20)))
    assert read_pet(path, "fbb").minutes == (90, 110)
    assert (digest(path), {}) == before and timing_facts(path) == {"ScanStart": 5400}


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        (timed(MINUTES, 1) | {"InjectionStart": 0}, "seconds, not minutes"),
        (SECONDS | {"FrameTimesStart": [0, 10, 90, 95]}, "do not fit"),
        (MILLISECONDS | {"InjectionStart": -1800}, "could be in either unit"),
        (SECONDS | {"FrameTimesStart": [0, 600, 900, 5400, 5700]}, "5 frame starts"),
    ],
)
def test_a_sidecar_that_is_unclear_is_refused(tmp_path, sidecar, cause):
    with pytest.raises(ScanError, match=cause):
        read_pet(nifti(tmp_path, dynamic(MINUTES), **sidecar), "fbb")


@given(
    st.lists(st.sampled_from([10, 60, 300, 600]), min_size=2, max_size=12).map(sorted),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from([1, 1000]),
)
def test_reference_times_in_any_convention_give_the_starts(lengths, share, unit):
    durations = np.array(lengths, float)
    starts = np.cumsum(durations) - durations
    np.testing.assert_allclose(
        separate_starts(durations, (starts + share * durations) * unit), starts
    )


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_first_reference_time_tells_how_long_a_pause_between_even_frames_is(share):
    starts, durations = np.array([0, 120, 5400, 5700]), np.array([120.0, 120, 300, 300])
    np.testing.assert_allclose(separate_starts(durations, starts + share * durations), starts)


def test_one_clock_for_all_dicom_frames_with_a_pause(tmp_path):
    files = write_dicom(tmp_path, [f[::2, ::2, ::3] for f in dynamic(MINUTES)], 2 * AFFINE, MINUTES)
    for at, path in enumerate(files):
        file = pydicom.dcmread(path)
        file.AcquisitionTime = f"{INJECTION:%H%M%S}"
        file.FrameReferenceTime = sum(MINUTES[at // 10]) * 30_000
        file.save_as(path)
    assert read_pet(tmp_path, "fbb").minutes == (90, 110)


def test_an_ecat_header_that_counts_a_removed_frame(tmp_path):
    path = write_ecat(tmp_path / "a.v", steady(3), (6, 6, 6), spans(30, 40, 50, 60), position=3)
    content = bytearray(path.read_bytes())
    content[540:544] = (-1).to_bytes(4, "big", signed=True)  # the first frame's status
    path.write_bytes(content)
    assert read_pet(path, "fdg").minutes == (40, 60)


def test_many_short_frames_are_summed_as_they_are_read(tmp_path):
    minutes, frames = spans(*np.arange(30, 60.1, 0.25).tolist()), steady(120)
    read = read_pet(nifti(tmp_path, frames, InjectionStart=0, **timed(minutes)), "fdg")
    assert (read.count, len(read.scans), read.minutes) == (120, 12, (30, 60))
    np.testing.assert_allclose(read.scans[1].voxels, np.mean(frames[10:20], 0), rtol=1e-4)


def test_frames_too_noisy_to_align_are_summed_with_their_neighbours():
    frames = [frame.astype(np.float32) for frame in steady(27, noise=1.2)]
    result = realign(Frames(tuple(Scan(f, AFFINE) for f in frames), (1 / 27,) * 27)).frames
    assert result.count == 27 > len(result.scans)
    mean = sum(w * scan.voxels for w, scan in zip(result.weights, result.scans, strict=True))
    np.testing.assert_allclose(mean, np.mean(frames, 0), atol=1e-5)
