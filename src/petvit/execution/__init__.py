"""How work is run: pools of workers, progress, and the output folder."""
