"""A person's T1 or CT: its warp, its tissues, and its alignment with their PET."""
