"""Calls from one process of a run to another, with large arrays in and out."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import current_process
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, NamedTuple

GONE = (EOFError, ConnectionError, FileNotFoundError)


class LinkLost(Exception):
    """The process at the other end has ended."""


class Link(NamedTuple):
    """Values pass through a file that is reused, which is several times as fast as the connection itself."""

    connection: Connection
    file: Path

    @classmethod
    def to(cls, address: str) -> Link:
        try:
            connection = Client(address, authkey=current_process().authkey)
            return cls(connection, connection.recv())
        except GONE as error:
            raise LinkLost from error

    def call(self, *arguments: object, **keywords: object) -> Any:
        """What the other end's ``answer`` gives or raises."""
        try:
            self.send((arguments, keywords))
            reply = self.receive()
        except GONE as error:
            raise LinkLost from error
        if isinstance(reply, Exception):
            raise reply
        return reply

    def send(self, value: object) -> None:
        with self.file.open("r+b") as stream:
            pickle.dump(value, stream, protocol=5)  # this one writes arrays without copying them first
        self.connection.send(None)

    def receive(self) -> Any:
        self.connection.recv()
        with self.file.open("rb") as stream:
            return pickle.load(stream)


def listen(answer: Callable[..., object]) -> str:
    """Answer links in the background for as long as this process lives, and give the address for them."""
    listener = Listener(backlog=128, authkey=current_process().authkey)

    def accept() -> None:
        while True:
            with suppress(*GONE):
                Thread(target=_serve, args=(listener.accept(), answer), daemon=True).start()

    Thread(target=accept, daemon=True).start()
    return str(listener.address)


def _serve(connection: Connection, answer: Callable[..., object]) -> None:
    with connection, TemporaryDirectory() as folder, suppress(*GONE):
        link = Link(connection, Path(folder) / "values")
        link.file.touch()
        connection.send(link.file)
        while True:
            arguments, keywords = link.receive()
            try:
                link.send(answer(*arguments, **keywords))
            except Exception as error:
                link.send(error)
