"""Small Python programs of different kinds, chosen by the first argument. Each runs for about two seconds."""

import multiprocessing
import socket
import subprocess
import sys
import threading
import time


def compute(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20000))


def threads() -> None:
    for _ in range(3):
        threading.Thread(target=compute, args=(0.6,)).start()


def processes() -> None:
    with multiprocessing.Pool(2) as pool:
        pool.map(compute, [0.6, 0.6], chunksize=1)
        time.sleep(0.3)


def server() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=lambda: listener.accept()[0].recv(1)).start()
    with socket.create_connection(listener.getsockname()):
        time.sleep(2)


def child_of_a_thread() -> None:
    threading.Thread(target=subprocess.run, args=(["sleep", "2"],)).start()


if __name__ == "__main__":
    {program.__name__: program for program in (threads, processes, server, child_of_a_thread)}[sys.argv[1]]()
