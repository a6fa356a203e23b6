"""A nats-server of `flowkeel dev`'s own, which lasts exactly as long as it does."""

import asyncio
import os
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.listening import check_free

# The shell replaces itself with the server, after starting a child that reads our pipe. When the pipe
# closes, which it does even after kill -9, that child stops the server.
_TIED_TO_US: Final = 'exec 3<&0; (read -r _ <&3; kill -s INT 0) & exec "$@"'
_START_TIMEOUT_S: Final = 30


def find_nats_server() -> str | None:
    return shutil.which("nats-server") if os.name == "posix" else None


@asynccontextmanager
async def local_nats(program: str, directory: Path, port: int) -> AsyncIterator[str]:
    """Yields its URL once it listens."""
    check_free(f"127.0.0.1:{port}")
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    directory.mkdir(parents=True, exist_ok=True)
    log = directory / "nats-server.log"
    command = [
        program,
        "--addr",
        "127.0.0.1",
        "--port",
        str(port),
        "--jetstream",
        "--store_dir",
        str(directory),
    ]
    with (
        log.open("wb") as output,
        # It gets a session of its own, or Ctrl-C would stop it while the engine still publishes.
        subprocess.Popen(
            ["sh", "-c", _TIED_TO_US, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        if not await _comes_up(process, port):
            raise FlowkeelError("service_unavailable", f"{program} did not start; {log} says why")
        yield f"nats://127.0.0.1:{port}"


async def _comes_up(process: "subprocess.Popen[bytes]", port: int) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_TIMEOUT_S):
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    return True
                await asyncio.sleep(0.02)
    return False
