"""The steps that are cached scan by scan: preprocess, extract, train and explain."""
