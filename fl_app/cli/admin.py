"""`fedasr admin`."""

from fl_app.cli.check import print_checks
from fl_app.cli.parameters import KitArgument


def check_admin(kit_directory: KitArgument) -> None:
    """Check the kit, log in, and list the connected nodes."""
    print_checks(kit_directory, "admin")


def open_admin_console(kit_directory: KitArgument) -> None:
    """Open NVFlare's interactive admin console."""
    from fl_app.flare.console import open_console
    from fl_app.kit.startup_kit import Kit

    open_console(Kit.open(kit_directory, "admin"))
