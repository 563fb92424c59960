"""What is written and printed: derivatives, tables, summaries, figures and HTML."""
