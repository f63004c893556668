"""Which files make up a document, and which reader opens it."""

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from inkml.io import envi, images, matlab, pdf
from inkml.io.band_folders import are_bands
from inkml.io.page import MAX_BANDS, Page
from inkml.records import InputError
from inkml.settings import Settings

PathLike = str | os.PathLike[str]
SUFFIXES = {*images.IMAGE_SUFFIXES, ".mat", ".npy", ".hdr", ".pdf"}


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


@dataclass(frozen=True)
class Document:
    """One scan, multi-page file or cube. ``problem`` says why it cannot be read, if that is already known."""

    path: Path
    files: tuple[Path, ...]
    form: Literal["file", "envi", "bands"] = "file"
    problem: str | None = None

    @property
    def name(self) -> Path:
        """The same whichever of its files an ENVI cube was named by."""
        return self.files[0] if self.form == "envi" else self.path

    def sha256(self) -> str:
        """Of the files' bytes, one after another."""
        digest = hashlib.sha256()
        with self._reading():
            for file in self.files:
                with file.open("rb") as stream:
                    hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()

    def page_count(self, settings: Settings) -> int:
        with self._reading():
            if self.path.suffix.lower() == ".pdf":
                return pdf.count_pages(self.path)
            return 1 if self.form != "file" or self._is_stack(settings) else images.count_pages(self.path)

    def read(self, settings: Settings, number: int = 0) -> Page:
        with self._reading():
            return self._read(settings, number).as_kind(settings.kind)

    def read_only_page(self, settings: Settings) -> Page:
        if (count := self.page_count(settings)) > 1:
            raise InputError(f"{self.path}: holds {count} pages, but one is expected here")
        return self.read(settings)

    def _read(self, settings: Settings, number: int) -> Page:
        suffix = self.path.suffix.lower()
        if self.form == "bands":
            return images.read_bands(list(self.files))
        if self.form == "envi":
            return envi.read_envi(*self.files)
        if suffix == ".mat":
            return matlab.read_matlab(self.path, settings.cube.variable)
        if suffix == ".pdf":
            return pdf.read_pdf(self.path, number)
        if suffix == ".npy":
            return Page.of(np.load(self.path, mmap_mode="r"))
        if suffix not in images.IMAGE_SUFFIXES:
            raise InputError(f"unknown file type; expected one of {' '.join(sorted(SUFFIXES))}")
        if self._is_stack(settings):
            return images.read_bands([self.path], images.count_pages(self.path))
        return images.read_image(self.path, number)

    def _is_stack(self, settings: Settings) -> bool:
        return settings.kind == "cube" and self.path.suffix.lower() != ".pdf" and images.count_pages(self.path) > 1

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with blaming(self.path):
            if self.problem:
                raise InputError(self.problem)
            for file in self.files:
                if file.stat().st_size == 0:
                    raise InputError("the file is empty" if file == self.path else f"{file.name} is empty")
            yield


def open_document(path: PathLike) -> Document:
    """The single document at ``path``; a folder is a cube with one image a band."""
    path = Path(path)
    if path.is_dir():
        bands = _pictures(path, _names(path))
        return Document(path, tuple(bands), "bands", None if bands else "the folder holds no band images")
    if path.suffix.lower() == ".hdr" and path.exists():
        data = envi.data_of(path)
        return Document(path, (path, data), "envi") if data else Document(path, (), problem="its data file is missing")
    if path.suffix.lower() not in SUFFIXES and (header := envi.header_of(path)):
        return Document(path, (header, path), "envi")
    return Document(path, (path,))


def find_documents(inputs: Iterable[PathLike], kind: str = "auto", skip: Path | None = None) -> Iterator[Document]:
    """The documents in files, folders and globs, but not hidden files, earlier reports or the folder ``skip``."""
    for given in map(str, map(Path, inputs)):
        is_pattern = glob.has_magic(given) and not os.path.lexists(given)
        found = False
        for path in map(Path, glob.iglob(given, recursive=True) if is_pattern else [given]):  # noqa: PTH207
            if is_pattern and (("**" in given and path.is_dir()) or not (path.is_dir() or _is_readable(path.name))):
                continue
            for document in _walk(path, kind, skip) if path.is_dir() else [open_document(path)]:
                found = True
                yield document
        if not found:
            yield Document(
                Path(given), (), problem="no such file" if is_pattern else "the folder holds no scans or cubes"
            )


def _is_readable(name: str, suffixes: set[str] = SUFFIXES) -> bool:
    return os.path.splitext(name)[1].lower() in suffixes  # noqa: PTH122  (a Path for each of a million names is slow)


def _names(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208


def _pictures(folder: Path, names: list[str]) -> list[Path]:
    """The folder's pictures, if they are few enough to be bands."""
    pictures = list(islice((name for name in names if _is_readable(name, images.IMAGE_SUFFIXES)), MAX_BANDS + 1))
    return sorted((folder / name for name in pictures), key=images.by_number) if len(pictures) <= MAX_BANDS else []


def _walk(folder: Path, kind: str, skip: Path | None, above: frozenset[Path] = frozenset()) -> Iterator[Document]:
    try:
        names = _names(folder)
    except OSError as error:
        yield Document(folder, (), problem=error.strerror)
        return
    pictures = _pictures(folder, names) if kind != "scan" else []
    stacked = are_bands(pictures, asked_for=kind == "cube")
    if stacked:
        yield open_document(folder)
    above |= {folder.resolve()}
    for name in names:
        if _is_readable(name):
            if not (stacked and _is_readable(name, images.IMAGE_SUFFIXES)):
                yield open_document(folder / name)
        elif (entry := folder / name).is_dir():
            is_output = (skip and entry.resolve() == skip.resolve()) or (name == "reports" and "state.sqlite" in names)
            if not is_output and entry.resolve() not in above:
                yield from _walk(entry, kind, skip, above)
