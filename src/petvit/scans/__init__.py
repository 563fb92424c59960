"""An image file or a nibabel image becomes one checked `Scan`."""
