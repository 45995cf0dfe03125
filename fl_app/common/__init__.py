"""Files, YAML configuration, tables, JSON records and the process pool."""
