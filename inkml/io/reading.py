"""What every source of pages does, on disk or in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from inkml.io.arrays import bands_last
from inkml.io.band_folders import stack_bands
from inkml.io.page import Page, Pages
from inkml.records import InputError
from inkml.settings import Settings


@contextmanager
def blaming(name: object) -> Iterator[None]:
    """Report whatever a reader raises as a one-line `InputError` that names the file."""
    try:
        yield
    except InputError as error:
        if name is None or str(error).startswith(f"{name}: "):
            raise
        raise InputError(f"{name}: {error}") from error
    except Exception as error:  # decoders raise every type there is
        cause = getattr(error, "strerror", None) or f"damaged or truncated ({error or type(error).__name__})"
        raise InputError(f"{name}: {' '.join(cause.split())}") from error


class Source(ABC):
    """One scan, multi-page file or cube. Its methods raise `InputError`, and may be called from threads."""

    path: Path | None
    label: str  # names it in errors

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def _check(self) -> None: ...

    @abstractmethod
    def _open(self) -> AbstractContextManager[Pages]: ...

    def page_count(self, settings: Settings) -> int:
        """Pages that are known to be lost count too, and reading them fails."""
        with self._reading(), self._open() as pages:
            return 1 if settings.kind == "cube" and pages.may_be_bands else pages.length

    def read(self, settings: Settings, number: int = 0) -> Page:
        with self._reading(), self._kept_open(number) as pages:
            if settings.kind == "cube" and pages.may_be_bands and pages.length > 1:
                stack = stack_bands(pages.length, lambda at: (f"page {at + 1}", pages.read(at, settings)))
                # Given an [H, W, bands] array, a TIFF writer may make a page of each row.
                return Page(bands_last(np.moveaxis(stack.pixels, 2, 0), usual=0), is_cube=True)
            if not 0 <= number < pages.length:
                raise InputError(f"has no page {number + 1}, only 1 to {pages.length}")
            return pages.read(number, settings).as_kind(settings.kind)

    def read_only_page(self, settings: Settings) -> Page:
        if (count := self.page_count(settings)) > 1:
            raise InputError(f"{self.label}: holds {count} pages, but one is expected here")
        return self.read(settings)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with blaming(self.label):
            self._check()
            yield

    @contextmanager
    def _kept_open(self, number: int) -> Iterator[Pages]:
        """Opening a file takes time for each of its pages, so it stays open until its last is read."""
        idle = vars(self).setdefault("_idle", [])
        try:
            stack, pages = idle.pop()  # so that no two threads share one
        except IndexError:
            pages = (stack := ExitStack()).enter_context(self._open())
        try:
            yield pages
        finally:
            if number + 1 < pages.length:
                idle.append((stack, pages))
            else:
                stack.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_idle"}
