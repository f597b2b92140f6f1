"""planted.py BEHAVIOUR WORKERS ONSET: workers that compute for 6 s, and from ONSET on behave as named."""

import hashlib
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable

LENGTH = 6.0
BLOCK = bytes(1 << 20)
behaviour, workers, onset = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
began = time.monotonic()


def elapsed() -> float:
    return time.monotonic() - began


def compute() -> None:
    """Hashing lets go of the interpreter's lock."""
    for _ in range(4):
        hashlib.sha256(BLOCK).digest()


def sync_to_disk() -> None:
    with open(f"data-{threading.get_native_id()}", "wb", buffering=0) as file:
        for _ in range(40):
            file.write(b"x" * 4096)
            os.fsync(file.fileno())


def slow_server() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        connection = listener.accept()[0]
        while connection.recv(1):
            time.sleep(0.03)
            connection.send(b"y")

    threading.Thread(target=serve, daemon=True).start()
    return socket.create_connection(listener.getsockname())


def work(number: int) -> None:
    kept: list[bytes] = []
    server = slow_server() if behaviour in ("network", "server") else socket.socket()
    troubles: dict[str, Callable[[], object]] = {
        "interpreter": lambda: sum(i * i for i in range(400_000)),
        "sleep": lambda: time.sleep(0.02),
        "disk": sync_to_disk,
        "network": lambda: (server.send(b"x"), server.recv(1)),
        "leak": lambda: kept.append(os.urandom(60_000)),
        "child": lambda: subprocess.run(["sleep", "0.25"], check=True),
        "affinity": lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}),
        "server": lambda: time.sleep(0.5),
    }
    while elapsed() < LENGTH:
        if elapsed() >= onset:
            if behaviour == "exit" and number > 0:
                return
            troubles.get(behaviour, lambda: None)()
        compute()


def task(until: float) -> None:
    while elapsed() < until:
        compute()


def main() -> None:
    print("onset", time.time() + onset - elapsed(), flush=True)
    if behaviour == "pool":
        with multiprocessing.get_context("fork").Pool(workers) as pool:
            pool.map(task, [LENGTH] + [onset] * (workers - 1), chunksize=1)
        return
    start = multiprocessing.get_context("fork").Process if "processes" in sys.argv else threading.Thread
    for number in range(workers):
        start(target=work, args=(number,)).start()


if __name__ == "__main__":
    main()
