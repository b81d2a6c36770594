"""A Prefect server that lives exactly as long as the process that started it.

Prefect's own temporary server starts only once a flow does, and outlives a killed parent. This
one starts while the models load, and ends when the pipe to its parent closes.
"""

import os
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path

from fedfill.base.imports import imported

# Nobody looks at this server's history, so it need not spend CPU on keeping one.
IDLE_SERVICES = ("EVENT_PERSISTER", "TASK_RUN_RECORDER", "TRIGGERS")


def serve(listener: socket.socket) -> None:
    home = Path(tempfile.mkdtemp(prefix="fedfill-prefect-"))
    os.environ |= {
        "PREFECT_HOME": str(home),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home / 'prefect.db'}",
        "PREFECT_UI_ENABLED": "false",
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        **{f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in IDLE_SERVICES},
    }
    threading.Thread(target=_end_with_parent, args=(home,), daemon=True).start()

    with imported("prefect.server.api.server"):
        import uvicorn
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=True, final=True)
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


def _end_with_parent(home: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
