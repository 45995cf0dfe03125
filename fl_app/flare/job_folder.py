"""The import path that signed kits store for the job validator."""

from fl_app.flare.job_definition import JobValidator

__all__ = ["JobValidator"]
