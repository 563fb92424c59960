"""A file, a DICOM folder or a nibabel image becomes a checked `Scan`, or the `Frames` of one."""
