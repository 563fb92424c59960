"""Maps on the brain in three planes. The person's left is on the left, and marked."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask, t1_template

_AXES = {"axial": 2, "coronal": 1, "sagittal": 0}
_EVERY = 2  # slices


@dataclass(frozen=True, eq=False)
class BrainView:
    """One map. Its colours, blue to red or viridis, stay apart under colour blindness."""

    title: str
    values: np.ndarray
    low: float
    high: float
    colours: str
    unit: str

    @cached_property
    def peak(self) -> tuple[int, ...]:
        """The voxel that the view opens at."""
        if self.title == "Uptake":
            return 48, 52, 42
        smooth = MNI.every(_EVERY).smooth(self.values[::_EVERY, ::_EVERY, ::_EVERY], 12)
        return tuple(_EVERY * int(n) for n in np.unravel_index(abs(smooth).argmax(), smooth.shape))

    @cached_property
    def strips(self) -> list[dict[str, object]]:
        """Per plane: its slices in one tall WebP, their millimetres, and which to show first."""
        peak, strips = self.peak, []
        for plane, axis in _AXES.items():
            filled = np.flatnonzero(np.moveaxis(brain_mask(), axis, 0).any(axis=(1, 2)))
            numbers = filled[filled % _EVERY == 0][:: -1 if axis == 0 else 1]
            content = io.BytesIO()
            pixels = self.pixels(axis, numbers)
            Image.fromarray(np.concatenate(pixels)).save(content, "WEBP", quality=85, method=0)
            strips.append(
                {
                    "plane": plane,
                    "axis": "xyz"[axis],
                    "picture": content.getvalue(),
                    "shape": pixels.shape[1:3],
                    "mm": _millimetres(axis, numbers).tolist(),
                    "first": int(abs(numbers - peak[axis]).argmin()),
                }
            )
        return strips

    def scale(self) -> list[str]:
        """The colours from `low` to `high`, for CSS."""
        return [
            "#{:02x}{:02x}{:02x}".format(*c)
            for c in _palette(self.colours)[np.linspace(0, 255, 9).astype(int)]
        ]

    def pixels(self, axis: int, numbers: np.ndarray) -> np.ndarray:
        """RGB pictures (slices, rows, columns, 3), shaded by the template's anatomy."""
        shares = (_slices(self.values, axis, numbers) - self.low) / (self.high - self.low)
        colours = _palette(self.colours).take((shares * 256).clip(0, 255).astype(np.uint8), axis=0)
        shade = _slices(brain_mask() if self.title == "Uptake" else _shade(), axis, numbers)
        return (colours * shade[..., None]).astype(np.uint8)

    def figure(self) -> Figure:
        """For print: five slices of each plane, the one through the peak among them."""
        figure = Figure(figsize=(7.2, 4.6), layout="constrained", facecolor="white")
        grid, peak = figure.subplots(3, 5), self.peak
        for row, axis in zip(grid, _AXES.values(), strict=True):
            numbers = np.linspace(*[(68, 22), (28, 82), (22, 64)][axis], 5).astype(int)
            numbers[abs(numbers - peak[axis]).argmin()] = peak[axis]
            for axes, pixels, mm in zip(
                row, self.pixels(axis, numbers), _millimetres(axis, numbers), strict=True
            ):
                axes.imshow(pixels, interpolation="bilinear")
                axes.set_title(f"{'xyz'[axis]} = {mm} mm", fontsize=7, pad=2)
                axes.set_axis_off()
                for x, side in zip((0.02, 0.9), "LR" if axis else "PA", strict=True):
                    axes.text(x, 0.88, side, color="white", fontsize=7, transform=axes.transAxes)
        colours = ScalarMappable(Normalize(self.low, self.high), self.colours)
        figure.colorbar(colours, ax=grid, shrink=0.6, label=f"{self.title}, {self.unit}")
        return figure


def brain_views(maps: Mapping[str, np.ndarray]) -> dict[str, BrainView]:
    """Of those of `evidence`, `attention`, `z` and `uptake` that are given."""
    evidence, attention, z, uptake = map(maps.get, ("evidence", "attention", "z", "uptake"))

    def top(values: np.ndarray) -> float:
        return max(float(np.quantile(abs(values[brain_mask()]), 0.998)), 1e-9)

    views = {}
    if evidence is not None:
        per_ml = evidence / 0.008
        views["evidence"] = BrainView(
            "Evidence", per_ml, -top(per_ml), top(per_ml), "RdBu_r", "log odds per ml"
        )
    if attention is not None:
        views["attention"] = BrainView(
            "Attention", attention, 0, top(attention), "viridis", "1 if even"
        )
    if z is not None:
        views["z"] = BrainView("Z-score", z, -5, 5, "RdBu_r", "SD")
    if uptake is not None:
        views["uptake"] = BrainView("Uptake", uptake, 0, top(uptake), "magma", "ratio")
    return views


def _slices(volume: np.ndarray, axis: int, numbers: np.ndarray) -> np.ndarray:
    stack = np.moveaxis(volume, axis, 0)[numbers]
    return np.ascontiguousarray((stack[:, ::-1] if axis else stack).transpose(0, 2, 1)[:, ::-1])


@cache
def _palette(name: str) -> np.ndarray:
    return colormaps[name](np.arange(256), bytes=True)[:, :3].copy()


@cache
def _shade() -> np.ndarray:
    return (0.35 + 0.65 * (t1_template() / 0.9).clip(0, 1) ** 1.5) * brain_mask()


def _millimetres(axis: int, numbers: np.ndarray) -> np.ndarray:
    return (MNI.affine[axis, axis] * numbers + MNI.affine[axis, 3]).astype(int)
