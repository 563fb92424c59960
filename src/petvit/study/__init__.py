"""A study's design, its cross-validation, and its checks for confounds."""
