"""Write scans as scanners do: classic and enhanced DICOM, and ECAT 7."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from nibabel import ecat
from pydicom import Dataset, FileMetaDataset, dcmread
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

INJECTION = datetime(2020, 2, 3, 10, 15)
IDENTIFIERS = {
    "PatientName": "Zzyzx^Testname",
    "PatientID": "MRN7654321",
    "PatientBirthDate": "19410307",
    "InstitutionName": "Qwerty Clinic",
    "AccessionNumber": "ACC998877",
}
_CLASSES = {"PT": "128", "CT": "2", "MR": "4"}


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def write_dicom(
    folder,
    frames,
    affine,
    minutes=((90, 110),),
    *,
    enhanced=False,
    modality="PT",
    number=1,
    tracer="Florbetaben",
    injection=INJECTION,
    seconds_per_slice=0,
    **tags,
):
    """Frames (x, y, z) with a scale per slice, in shuffled order. Returns the files by position."""
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1.0, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    dose = item(Radiopharmaceutical=tracer)
    if injection:
        dose.RadiopharmaceuticalStartTime = f"{injection:%H%M%S}"
    common = IDENTIFIERS | {
        "SOPClassUID": "1.2.840.10008.5.1.4.1.1." + ("130" if enhanced else _CLASSES[modality]),
        "StudyInstanceUID": "1.2.3",
        "StudyDate": f"{INJECTION:%Y%m%d}",
        "SeriesInstanceUID": generate_uid(entropy_srcs=[str(number)]),
        "FrameOfReferenceUID": "1.2.3.4",
        "SeriesNumber": number,
        "SeriesDescription": "Brain of Zzyzx",
        "Modality": modality,
        "ImageType": ["ORIGINAL", "PRIMARY"],
    }
    if modality == "PT":
        common["RadiopharmaceuticalInformationSequence"] = [dose]
        corrected = {"CorrectedImage": ["ATTN", "DECY"], "DecayCorrection": "START"}
        common |= (
            {"AttenuationCorrected": "YES", "DecayCorrected": "YES"} if enhanced else corrected
        )
    measures = {"PixelSpacing": _text(spacing[1::-1]), "SliceThickness": _text(spacing[2:])}
    cosines = {"ImageOrientationPatient": _text((lps[:3, :2] / spacing[:2]).T.ravel())}
    planes = []
    for (start, end), frame in zip(minutes, frames, strict=True):
        for z, plane in enumerate(frame.T):
            slope = float(f"{max(np.abs(plane).max(), 1e-30) / 32000:.6g}")
            moment = (injection or INJECTION) + timedelta(0, 60 * start + seconds_per_slice * z)
            corner = {"ImagePositionPatient": _text((lps @ [0, 0, z, 1])[:3])}
            scale = {"RescaleSlope": f"{slope:.6g}", "RescaleIntercept": 0}
            pixels = np.rint(plane / slope).astype(np.int16)
            planes.append((pixels, corner, scale, moment, round((end - start) * 60_000)))
    order = np.random.default_rng(0).permutation(len(planes))

    def save(name, pixels, values):
        file = item(**common | values | tags)
        file.file_meta = FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
        file.save_as(folder / name, enforce_file_format=True)
        return folder / name

    if not enhanced:
        return [
            save(
                f"Zzyzx.{number}.{name}",
                pixels,
                measures
                | cosines
                | corner
                | scale
                | {"AcquisitionDate": f"{moment:%Y%m%d}"}
                | {"AcquisitionTime": f"{moment:%H%M%S}", "ActualFrameDuration": ms},
            )
            for name, (pixels, corner, scale, moment, ms) in zip(order, planes, strict=True)
        ]
    planes = [planes[at] for at in order]
    groups = [
        item(
            PlanePositionSequence=[item(**corner)],
            PixelValueTransformationSequence=[item(**scale)],
            FrameContentSequence=[
                item(FrameAcquisitionDateTime=f"{moment:%Y%m%d%H%M%S}", FrameAcquisitionDuration=ms)
            ],
        )
        for _, corner, scale, moment, ms in planes
    ]
    shared = item(
        PixelMeasuresSequence=[item(**measures)], PlaneOrientationSequence=[item(**cosines)]
    )
    values = {
        "PerFrameFunctionalGroupsSequence": groups,
        "SharedFunctionalGroupsSequence": [shared],
    }
    return [save(f"Zzyzx.{number}.dcm", np.stack([plane[0] for plane in planes]), values)]


def compress(path, syntax):
    """Rewrite a DICOM file in one of GDCM's transfer syntaxes, such as `JPEGLSLossless`."""
    import gdcm  # not at the top: loaded before zlib, it corrupts memory

    reader = gdcm.ImageReader()
    change, writer = gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(f"{path}.packed")
    writer.SetImage(change.GetOutput())
    file = dcmread(path)  # GDCM would rewrite the rest of the header too
    writer.SetFile(reader.GetFile())
    assert writer.Write()
    packed = dcmread(f"{path}.packed")
    Path(f"{path}.packed").unlink()
    file.file_meta.TransferSyntaxUID = packed.file_meta.TransferSyntaxUID
    file["PixelData"] = packed["PixelData"]
    file.save_as(path)


def _text(numbers):
    return [f"{number:.6f}" for number in numbers]


def write_ecat(path, frames, spacing, minutes, position=8, corrections=899, **fields):
    """Frames as given, in the order given. Position 3 is head first and supine, and 8 unknown."""
    header = ecat.EcatHeader(endianness=">")
    values = {"sw_version": 72, "file_type": 7, "num_frames": len(frames)}
    values |= {"patient_orientation": position, "patient_name": IDENTIFIERS["PatientName"]}
    values |= {"dose_start_time": 10**9, "scan_start_time": 10**9 + 60 * min(minutes)[0]}
    for name, value in (values | fields).items():
        header[name] = value
    entries, body = np.zeros((32, 4), ">i4"), b""
    entries[0] = 31 - len(frames), 2, 0, len(frames)
    for row, (frame, (start, end)) in enumerate(zip(frames, minutes, strict=True), start=1):
        sub, scale = np.zeros((), ecat.subhdr_dtype.newbyteorder(">")), np.abs(frame).max() / 32000
        values = {"data_type": 6, "scale_factor": scale, "corrections_applied": corrections}
        values["frame_start_time"] = (start - min(minutes)[0]) * 60_000
        values["frame_duration"] = (end - start) * 60_000
        for axis, size, mm in zip("xyz", frame.shape, spacing, strict=True):
            values |= {f"{axis}_dimension": size, f"{axis}_pixel_size": mm / 10}
        for name, value in values.items():
            sub[name] = value
        first = 3 + len(body) // 512
        body += sub.tobytes().ljust(512, b"\0") + np.rint(frame / scale).astype(">i2").tobytes("F")
        body += bytes(-len(body) % 512)
        entries[row] = (
            0x1010001 + sorted(minutes).index((start, end)),
            first,
            2 + len(body) // 512,
            1,
        )
    path.write_bytes(header.binaryblock + entries.tobytes() + body)
    return path
