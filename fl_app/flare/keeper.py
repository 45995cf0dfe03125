"""The import path that signed server kits store for the run supervisor."""

from fl_app.flare.server.run_supervisor import RunSupervisor as Keeper

__all__ = ["Keeper"]
