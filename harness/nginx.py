"""A real nginx, in the foreground, that keeps all its files in one directory."""

import os

from harness.processes import Process
from harness.programs import get_tool_directory


def create_nginx(directory, port, server_block):
    temp_path_directives = " ".join(
        f"{kind}_temp_path {directory};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (directory / "nginx.conf").write_text(f"""
        {"user root;" if os.geteuid() == 0 else ""}
        daemon off; master_process off; pid {directory}/nginx.pid; events {{}}
        http {{ access_log off; {temp_path_directives} {server_block} }}
    """)
    return Process(
        [get_tool_directory("servers") / "bin/nginx", "-e", "stderr", "-c", directory / "nginx.conf"], port, directory
    )
