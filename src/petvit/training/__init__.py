"""One training loop, with the DINO and supervised objectives. Needs only torch and timm."""
