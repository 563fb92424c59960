"""Volumes become slices, and slices become features. Needs only torch and timm."""
