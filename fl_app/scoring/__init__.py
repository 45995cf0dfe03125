"""Error counts, confidence intervals, verdicts and cell suppression."""
