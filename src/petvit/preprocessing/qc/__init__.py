"""Quality control of a registered scan.

`quality` judges the registration and gives the reason for any failure. `artefacts` gathers what
makes a scan's values wrong although it looks like a brain: `clipping` finds lost values and slices
in the native voxels, and `attenuation` and `lesions` compare the scan with a `tissue_model`.
"""
