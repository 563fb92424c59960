"""A file for each command. The command line and `import petvit` both call these."""
