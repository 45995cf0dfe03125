"""NVFlare's admin console. An admin kit's fl_admin.sh runs this module."""

import sys

from nvflare.fuel.hci.tools import admin

from fl_app.flare.patches.admin_client import use_certificate_name
from fl_app.flare.patches.connections import restrict_connections
from fl_app.kit.startup_kit import Kit


def open_console(kit: Kit) -> None:
    """Run the console, logged in under the name in the certificate of `kit`."""
    use_certificate_name()
    restrict_connections()
    sys.argv[1:] = ["-m", str(kit.directory), "-s", kit.nvflare_config_file.name]
    admin.main()


if __name__ == "__main__":
    restrict_connections()
    admin.main()
