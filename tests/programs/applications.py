"""applications.py NAME ONSET: small programs in the style of real ones, which change at ONSET and end at 6 s."""

import asyncio
import fcntl
import http.server
import multiprocessing
import queue
import sqlite3
import sys
import threading
import time
import urllib.request
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

began = time.monotonic()
onset = float(sys.argv[2])
TEXT = b"".join(str(number**3).encode() for number in range(20_000))
fork = multiprocessing.get_context("fork")


def goes_on() -> bool:
    return time.monotonic() - began < 6


def is_late() -> bool:
    return time.monotonic() - began >= onset


def squeeze(*_: object) -> bytes:
    return zlib.compress(TEXT, 6)


def in_processes(count: int, work: Callable[[], None]) -> None:
    for _ in range(count):
        fork.Process(target=work).start()


def database() -> None:
    connection = sqlite3.connect("rows.db")
    connection.execute("create table rows (number)")
    while goes_on():
        connection.executemany("insert into rows values (?)", [(1,)] if is_late() else [(len(squeeze()),)])
        if is_late():
            connection.commit()


def file_lock() -> None:
    def work() -> None:
        with open("lock", "w") as lock:
            while goes_on():
                fcntl.flock(lock, fcntl.LOCK_EX if is_late() else fcntl.LOCK_SH)
                squeeze()
                fcntl.flock(lock, fcntl.LOCK_UN)
                time.sleep(0.0002)

    in_processes(3, work)


def loader() -> None:
    batches = fork.Queue(4)

    def load() -> None:
        batches.cancel_join_thread()
        while goes_on():
            if is_late():
                time.sleep(0.06)
            try:
                batches.put(squeeze()[:100], timeout=0.2)
            except queue.Full:
                pass

    in_processes(1, load)
    while time.monotonic() - began < 5.8:
        squeeze(batches.get())


class SlowingHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(0.08 if is_late() else 0)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def serve() -> str:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), SlowingHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


def scraper() -> None:
    address = serve()

    def work() -> None:
        while goes_on():
            squeeze(urllib.request.urlopen(address).read())

    in_processes(2, work)


def rare_requests() -> None:
    address = serve()
    while goes_on():
        squeeze(urllib.request.urlopen(address).read())
        time.sleep(0.7)


def backing_off() -> None:
    async def work() -> None:
        while goes_on():
            squeeze()
            await asyncio.sleep(0.04 if is_late() else 0)

    asyncio.run(work())


def executor() -> None:
    with ThreadPoolExecutor(3) as pool:
        while goes_on():
            list(pool.map(squeeze, range(12)))


def one_long_task() -> None:
    def long_task() -> None:
        while goes_on():
            squeeze()

    with ThreadPoolExecutor(2) as pool:
        while not is_late():
            list(pool.map(squeeze, range(12)))
        pool.submit(long_task)
        time.sleep(6 - onset)


def history() -> None:
    kept = []
    while goes_on():
        kept.append([float(number) for number in range(3000)] if is_late() else [])
        squeeze()


if __name__ == "__main__":
    print("onset", time.time() + onset - (time.monotonic() - began), flush=True)
    globals()[sys.argv[1]]()
