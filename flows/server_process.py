"""The temporary server's process. It prints its port, and serves until its input is closed."""

import os
import shutil
import socket
import sys
import threading


def _end_with_the_run(folder: str) -> None:
    """The pipe closes however the run ends, so even a killed run leaves nothing behind."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main(folder: str) -> None:
    threading.Thread(target=_end_with_the_run, args=(folder,), daemon=True).start()
    # Listening from the start, so that the first request waits for the server, or fails with it.
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)

    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
