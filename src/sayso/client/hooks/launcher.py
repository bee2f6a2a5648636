"""The script that `build_hook_command` starts, as `python -I launcher.py AGENT CONFIG_PATH`."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # The process is short-lived, and collections during imports only take time.
    # -I also drops PYTHONPATH and the user's site-packages, either of which may hold this package.
    package_parent = os.path.normpath(os.path.join(__file__, *[os.pardir] * 4))
    if package_parent not in sys.path:
        sys.path.insert(0, package_parent)

    from sayso.client.hooks.process import run_hook

    # A normal exit would wait for a blocked thread, and finalizing the interpreter takes several milliseconds.
    os._exit(run_hook(*sys.argv[1:]))
