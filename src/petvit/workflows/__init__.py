"""The commands as Python functions, and the reading, writing and caching around them."""
