"""Imports the libraries that every job needs, before there is a job."""

import atexit
import gc
import importlib

from fl_app.models.environment import configure_torch_environment

_MODULES = ("fl_app.flare.executor", "fl_app.federation.site.training_session", "transformers.modeling_utils")


def import_training_libraries() -> None:
    """Import NVFlare, torch and transformers, and exclude their objects from garbage collection."""
    configure_torch_environment()
    gc.disable()  # Collections during these imports free nothing, and take a quarter of their time.
    try:
        for module in _MODULES:
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Otherwise triton prints a report of leaked objects.
