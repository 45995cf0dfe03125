"""`fedasr server`."""

from fl_app.cli.check import print_checks
from fl_app.cli.parameters import KitArgument


def start_server(kit_directory: KitArgument) -> None:
    """Run the server in the foreground, until SIGTERM or Ctrl-C."""
    from fl_app.flare.daemon import run_daemon
    from fl_app.kit.startup_kit import Kit

    run_daemon(Kit.open(kit_directory, "server"))


def check_server(kit_directory: KitArgument) -> None:
    """Check the kit and this host, and report each problem."""
    print_checks(kit_directory, "server")
