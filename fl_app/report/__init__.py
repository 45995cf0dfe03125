"""Renders and verifies the report.json of a run."""
