"""The image blocks, by the names that classifiers ask for."""

from petvit.features.block import ImageBlock
from petvit.features.deviation import DEVIATION
from petvit.features.regional import REGIONAL
from petvit.features.voxels import VOXELS

IMAGE_BLOCKS: dict[str, ImageBlock] = {
    "deviation": DEVIATION,
    "regional": REGIONAL,
    "voxels": VOXELS,
}
