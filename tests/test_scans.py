import nibabel as nib
import numpy as np
import pytest

from petvit.errors import ScanError
from petvit.scans.reading import read_scan

AFFINE = np.diag([4.0, 4, 4, 1])
VOXELS = np.random.default_rng(0).random((20, 22, 24), np.float32)


def nifti(voxels=VOXELS, sform=AFFINE, qform=None):
    image = nib.Nifti1Image(voxels, None)
    image.set_qform(qform, 0 if qform is None else 1)
    image.set_sform(sform, 0 if sform is None else 1)
    return image


def test_a_spare_axis_metres_and_infinities():
    voxels = VOXELS.copy()
    voxels[0, 0, 0] = np.inf
    image = nifti(voxels[..., None], np.diag([0.004, 0.004, 0.004, 1]))
    image.header.set_xyzt_units("meter")
    scan = read_scan(image)
    np.testing.assert_allclose(scan.affine, AFFINE, rtol=1e-6)
    np.testing.assert_array_equal(scan.voxels, np.where(np.isinf(voxels), np.nan, voxels))
    assert np.isinf(voxels[0, 0, 0]), "the caller's array was changed"


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nifti(VOXELS * 0), "empty"),
        (nifti(VOXELS * np.nan), "empty"),
        (nifti(np.stack([VOXELS] * 3, -1)), "3 volumes; give a single one"),
        (nifti(VOXELS[:, :, 0]), "too few slices"),
        (nifti(sform=None), "does not record left and right"),
        (nifti(qform=np.diag([-4.0, 4, 4, 1])), "disagree about left and right"),
        (nifti(sform=np.diag([0.2, 0.2, 0.2, 1])), "check the voxel size"),
        (nifti(VOXELS.astype(np.complex64)), "not uptake"),
    ],
)
def test_unusable_images_are_refused_with_the_cause(tmp_path, image, cause):
    image.to_filename(tmp_path / "a.nii.gz")
    with pytest.raises(ScanError, match=cause):
        read_scan(tmp_path / "a.nii.gz")


def test_unusable_files_are_refused_with_the_cause(tmp_path):
    nifti().to_filename(tmp_path / "a.nii.gz")
    huge = nifti().header
    huge.set_data_shape((30000,) * 3)
    for name, content, cause in [
        ("cut.nii.gz", (tmp_path / "a.nii.gz").read_bytes()[:9000], "damaged"),
        ("page.nii.gz", b"<html>Sign in</html>", "a web page"),
        ("huge.nii", huge.binaryblock + bytes(100), "past the limit"),
        ("a.dcm", b"", "empty"),
        ("a.txt", b"text", "not NIfTI, Analyze, DICOM or ECAT 7; convert it"),
        ("a.i.hdr", b"!INTERFILE :=", "Interfile; convert it to NIfTI with XMedCon"),
        ("b.hdr", b"!INTERFILE :=", "Interfile"),
        ("a.i", bytes(999), "Interfile"),
        ("a.mnc", b"\x89HDF", "MINC"),
        ("a.zip", b"PK\x03\x04", "unpack it"),
        ("lfs.nii.gz", b"version https://git-lfs", "only a pointer"),
        ("alone.hdr", huge.binaryblock, ".img half of the Analyze pair is missing"),
        ("cut.v", b"MATRIX72v" + bytes(50), "damaged"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ScanError, match=cause):
            read_scan(tmp_path / name)
