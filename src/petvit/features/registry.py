"""The image blocks, by the names that classifiers ask for."""

from petvit.features.block import ImageBlock
from petvit.features.regional import REGIONAL

IMAGE_BLOCKS: dict[str, ImageBlock] = {"regional": REGIONAL}
