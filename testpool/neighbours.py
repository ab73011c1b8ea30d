"""Other servers that a site has, as Debian ships them: exim and Prometheus. They listen on loopback only."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from testpool import daemons

PACKAGES = "exim4-daemon-light,prometheus,prometheus-node-exporter"


def root() -> Path:
    return daemons.cached(
        "neighbours", "Unpacking exim and Prometheus", lambda at: daemons.unpack("trixie", PACKAGES, at)
    )


def inside(*argv: object, binds: dict[Path, str] | None = None) -> list[str]:
    """The command line that runs `argv` there, with our /tmp and these other folders."""
    mounts = {Path("/tmp"): "/tmp", Path("/dev"): "/dev", **(binds or {})}
    script = "".join(f"mount --rbind {source} {root()}{target}; " for source, target in mounts.items())
    script += f'mount -t proc proc {root()}/proc; chroot {root()} "$@"'
    return ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", script, "sh", *map(str, argv)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(*argv: object, binds: dict[Path, str] | None = None) -> Iterator[None]:
    with subprocess.Popen(["setpriv", "--pdeathsig=KILL", *inside(*argv, binds=binds)]) as server:
        try:
            yield
        finally:
            server.kill()
