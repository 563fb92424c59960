"""The artefacts and lesions that a registered scan shows, their limits, and their messages."""

from dataclasses import dataclass

import numpy as np

from petvit.brain.atlas import centiloid_voi
from petvit.brain.tissues import brain_mask
from petvit.preprocessing.motion import Realigned
from petvit.preprocessing.qc.clipping import FrameMetrics, inspect_frame
from petvit.preprocessing.qc.lesions import Lesion, RegionDamage, TissueComparison
from petvit.preprocessing.reference import Reference
from petvit.preprocessing.registration.warp import Warp
from petvit.scans.scan import Scan
from petvit.tracers import Tracer

_MOST_CLIPPED = 0.03
_MOST_LOSS = 0.03
_EXPORT_AGAIN = "export it again with its full range of values, as 16-bit or floating-point numbers"
_LEAVE_OUT = "look at the scan, and leave it out"


@dataclass(frozen=True)
class Artefacts:
    """What the checks for artefacts measured. `docs/preprocessing.md` explains the limits."""

    frames: list[FrameMetrics]
    shading: float
    cold: Lesion
    hot: Lesion
    references: dict[str, RegionDamage]  # by the region's name
    tracer: Tracer

    @classmethod
    def of(
        cls,
        frames: Realigned,
        mean: Scan,
        warped: np.ndarray,
        warp: Warp,
        reference: Reference,
        *,
        tracer: Tracer,
        shading: float,
    ) -> "Artefacts":
        """Measure a scan's `frames`, their `mean`, and that mean `warped` (NaN if unmeasured)."""
        comparison, cerebellum = TissueComparison.of(warped, tracer.family), centiloid_voi("WhlCbl")
        regions = {}
        if reference.mask.sum() < 0.5 * brain_mask().sum():  # in a larger one, disease is expected
            regions[reference.name] = reference.mask
        if tracer.centiloid:  # Centiloids are relative to it, whatever the reference
            regions["whole cerebellum"] = cerebellum
        damages = {name: comparison.damage(mask) for name, mask in regions.items()}
        if cerebellar := [name for name, mask in regions.items() if cerebellum[mask].mean() > 0.9]:
            # A warp takes an infarct at the surface for the outline, so look without one too.
            # Only a one-sided loss counts then, since the size of the cerebellum varies.
            linear = warp.linear(brain_mask() & ~cerebellum)
            unwarped = TissueComparison.of(linear.resample(mean), tracer.family)
            for name in cerebellar:
                damage = unwarped.damage(regions[name])
                is_one_sided = damage.asymmetry > 0.6 * tracer.family.qc.max_asymmetry
                if is_one_sided and damage.loss > _MOST_LOSS >= damages[name].loss:
                    damages[name] = damage
        return cls(
            frames=[
                inspect_frame(frame, warp.then(matrix), tracer.family)
                for frame, matrix in zip(frames.frames.scans, frames.matrices, strict=True)
            ],
            shading=shading,
            cold=comparison.cold(),
            hot=comparison.hot(),
            references=damages,
            tracer=tracer,
        )

    @property
    def is_saturated(self) -> bool:
        return any(frame.clipped_top > _MOST_CLIPPED for frame in self.frames)

    @property
    def may_hide_a_stroke(self) -> bool:
        """Whether there is a cold spot, which the warp may have shrunk from a large lesion."""
        return self.cold.ml > 3

    def qc_metrics(self) -> dict[str, float | None]:
        """The columns of `scans.tsv`, from the worst frame and the worst reference region."""
        damages = self.references.values()
        return {name: max(vars(f)[name] for f in self.frames) for name in vars(FrameMetrics())} | {
            "attenuation": self.shading,
            "cold_lesion_ml": self.cold.ml,
            "hot_lesion_ml": self.hot.ml,
            "reference_loss": max((damage.loss for damage in damages), default=None),
            "reference_asymmetry": max((damage.asymmetry for damage in damages), default=None),
        }

    def export_failure(self) -> str | None:
        """The message for clipped values or missing slices, or None."""
        for number, frame in enumerate(self.frames, start=1):
            image = "the image"
            if len(self.frames) > 1:
                image = f"frame {number} of the {len(self.frames)} that are used"
            if count := frame.missing_slices:
                slices = f"{count} slices" if count > 1 else "a slice"
                return (
                    f"{image} is missing {slices} through the brain, left empty between full "
                    "ones; export or copy the scan again"
                )
            if frame.clipped_top > _MOST_CLIPPED:
                return (
                    f"{image} is clipped: {frame.clipped_top:.0%} of the brain is saturated at "
                    f"the top of its range; {_EXPORT_AGAIN}"
                )
            is_cut = frame.floor_step or frame.clipped_bottom > _MOST_CLIPPED
            if is_cut and self.shading < 1:  # strong shading empties the middle of the head too
                return (
                    f"{image} is clipped: its low values were cut off, as by a display window or "
                    f"a threshold; {_EXPORT_AGAIN}"
                )
        return None

    def lesion_failure(self) -> str | None:
        """The message for a tumour or a large stroke, or None."""
        if self.hot.ml > 2:
            return (
                f"the brain holds a hot mass such as a tumour: about {self.hot.ml:.0f} ml "
                f"{self.hot.place} have over 1.8 times the uptake of its bright parts; "
                f"{_LEAVE_OUT}"
            )
        if self.cold.ml > 40:
            return (
                f"the brain has a large lesion such as a stroke: at least {self.cold.ml:.0f} ml "
                f"{self.cold.place} have under 30% of the other side's uptake; "
                f"{_LEAVE_OUT}"
            )
        return None

    def attenuation_failure(self) -> str | None:
        if self.shading > self.tracer.family.qc.max_shading:
            return (
                "the image is not corrected for attenuation: its uptake falls with depth in the "
                "head; use the corrected reconstruction, whose series is often named AC or CTAC"
            )
        return None

    def reference_failure(self) -> str | None:
        for name, damage in self.references.items():
            if damage.loss > _MOST_LOSS and damage.lost_ml > 1.2:
                found = f"a dark part takes {damage.loss:.0%} of its uptake"
            elif damage.asymmetry > self.tracer.family.qc.max_asymmetry:
                found = f"that side is {damage.asymmetry:.0%} lower than the other"
            else:
                continue
            way_out = "choose another preprocess.reference, or leave the scan out"
            if self.tracer.centiloid and name == "whole cerebellum":
                way_out = f"Centiloids need that region, so {_LEAVE_OUT}"
            return f"the reference region is damaged {damage.place} ({name}): {found}; {way_out}"
        return None
