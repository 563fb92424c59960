"""The MNI grid, tissue maps, atlas and reference regions."""
