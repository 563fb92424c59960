"""Speed and accuracy measurements. `docs/benchmarks.md` gives the commands and the results."""
