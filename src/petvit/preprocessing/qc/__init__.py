"""Faults that leave a scan looking like a brain, but make its values wrong.

`export` finds clipped values and missing slices in the scan's own voxels. `attenuation` and
`lesions` compare the fitted scan with a mix of tissue maps (`expectation`). `artefacts` holds the
limits, and words the reasons.
"""
