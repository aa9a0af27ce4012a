"""A Prefect server for one command, run as a child process. It prints its port, and ends when its parent does."""

import gc
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path

from slowloop.infra.environment import LOOPBACK


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent has a crash to report first.
    gc.disable()  # Importing makes millions of objects and no garbage.
    folder = Path(tempfile.mkdtemp(prefix="slowloop-prefect-"))
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    listener = socket.create_server((LOOPBACK, 0))
    os.environ.update(
        PREFECT_HOME=str(folder),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START="false",
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION="false",
        # Nobody will read these, and writing them makes SQLite refuse the next request.
        PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED="false",
        PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED="false",
        PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED="false",
    )
    os.chdir(folder)  # Away from any prefect.toml or .env.

    import uvicorn
    from prefect.server.api.server import create_app

    _create_tables(folder / "prefect.db")
    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error"))
    gc.freeze()
    gc.enable()
    print(listener.getsockname()[1], flush=True)
    # Outside the main thread, uvicorn leaves signals alone.
    serving = threading.Thread(target=server.run, args=([listener],))
    serving.start()
    serving.join()


def _create_tables(path: Path) -> None:
    """From Prefect's own models, which it does not promise. Its public way, the migrations, takes seconds a run."""
    import sqlalchemy
    from prefect.server.database.orm_models import Base

    with sqlalchemy.create_engine(f"sqlite:///{path}").begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            connection.execute(sqlalchemy.schema.CreateTable(table))
            for index in table.indexes:
                if index.unique:
                    connection.execute(sqlalchemy.schema.CreateIndex(index, if_not_exists=True))


def _end_with_parent(folder: Path) -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main()
