"""A site's job process: NVFlare's worker, with the same restrictions as its parent.

It starts before there is a job, so that importing torch does not delay the start of one.
"""

import importlib
import json
import os
import runpy
import sys
import threading

from fl_app.flare.patches import SITE_JOB_MODULE
from fl_app.flare.patches.buffer_repr import disable_buffer_repr
from fl_app.flare.patches.connections import restrict_connections
from fl_app.flare.patches.frames import reduce_frame_copies
from fl_app.flare.patches.site_commands import restrict_site_commands
from fl_app.flare.patches.stream_ids import reset_stream_ids
from fl_app.flare.site.preload import import_training_libraries
from fl_app.models.environment import configure_torch_environment

if __name__ == "__main__":
    configure_torch_environment()
    restrict_connections()
    restrict_site_commands()
    disable_buffer_repr()
    reduce_frame_copies()
    reset_stream_ids()
    importlib.import_module("fl_app.flare.executor")
    # In a thread, so that a job that starts immediately still sends progress replies.
    threading.Thread(target=import_training_libraries, daemon=True).start()
    if not (launch_message := sys.stdin.read()):  # The parent process has exited.
        os._exit(0)
    sys.argv[1:], credentials = json.loads(launch_message)
    os.environ.update(credentials)
    runpy.run_module(SITE_JOB_MODULE, run_name="__main__")
