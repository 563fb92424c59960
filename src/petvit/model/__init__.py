"""A fitted model: what it holds, whom it was trained on, and how it is saved."""
