"""DICOM, classic and enhanced: files become `series`, `choice` picks one, and `stack` builds it.

Nothing that a header says of the patient leaves this package. Messages name a series by its
number only, since descriptions, paths and pydicom's own errors and warnings can hold names.
"""
