"""Time ANTsPy's default SyN. Runs in ANTsPy's own environment: ants_peer.py TEMPLATE SCAN..."""

import sys
import tempfile
import time

import ants

template = ants.image_read(sys.argv[1])
start = time.perf_counter()
for path in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as folder:
        fit = ants.registration(template, ants.image_read(path), "SyN", outprefix=f"{folder}/")
        ants.image_write(fit["warpedmovout"], f"{folder}/warped.nii.gz")
print((time.perf_counter() - start) / len(sys.argv[2:]))
