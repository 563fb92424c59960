"""Attention and evidence: from a network's slices back to the brain, and to named regions."""
