"""Register a PET scan to MNI space without a PET template.

The warped scan is modelled as a non-negative mix of blurred tissue maps (`template`), so the same
method serves any tracer and any stage of disease. A search over poses finds the affine (`linear`),
and a smooth displacement refines it (`nonlinear`).
"""
