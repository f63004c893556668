"""Which files make up a document, and the documents in files, folders and globs."""

import errno
import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import Literal

from inkml.io import envi
from inkml.io.band_folders import bands_among, by_number, is_preview, read_bands
from inkml.io.formats import SUFFIXES, is_readable, open_pages
from inkml.io.images import IMAGE_SUFFIXES
from inkml.io.page import MAX_BANDS, Pages
from inkml.io.reading import Source
from inkml.io.reading import blaming as blaming
from inkml.records import InputError

PathLike = str | os.PathLike[str]
STATE = "state.sqlite"  # marks an output folder
OWN_FILES = re.compile(r"state\.sqlite.*|(\.inkml)?\.lock|results\.jsonl|index\.html|inkml-run\.json|calibrat.*")
OWN_REPORTS = re.compile(r"reports/([0-9a-f]{2})/[\w-]*-\1[0-9a-f]{10,14}\.[^/]+")


@dataclass(frozen=True)
class Document(Source):
    """A source on disk. ``problem`` says why it cannot be read, if that is already known."""

    path: Path
    files: tuple[Path, ...]
    form: Literal["file", "envi", "bands"] = "file"
    problem: str | None = None

    @property
    def name(self) -> Path:
        """The same whichever of its files an ENVI cube was named by."""
        return self.files[0] if self.form == "envi" else self.path

    @property
    def label(self) -> str:  # type: ignore[override]
        return str(self.path)

    def sha256(self) -> str:
        """Of the files' bytes, one after another."""
        digest = hashlib.sha256()
        with self._reading():
            for file in self.files:
                with file.open("rb") as stream:
                    hashlib.file_digest(stream, lambda: digest)
        return digest.hexdigest()

    def _check(self) -> None:
        if self.problem:
            raise InputError(self.problem)
        for file in self.files:
            if file.stat().st_size == 0:
                raise InputError("the file is empty" if file == self.path else f"{file.name} is empty")

    def _open(self) -> AbstractContextManager[Pages]:
        if self.form == "bands":
            return nullcontext(Pages(1, lambda *_: read_bands(list(self.files))))
        if self.form == "envi":
            return nullcontext(Pages(1, lambda *_: envi.read_envi(*self.files)))
        return open_pages(self.path)


def open_document(path: PathLike) -> Document:
    """The single document at ``path``; a folder is a cube with one image a band."""
    path = Path(path)
    try:
        if path.is_dir():
            pictures = [path / name for name in _listing(path)[0] if _is_picture(name)]
            if not 0 < len(pictures) <= MAX_BANDS:
                return Document(path, (), "bands", f"the folder holds no band images, or more than {MAX_BANDS}")
            # If they are no cube, reading them all will say why.
            bands = bands_among(pictures, asked_for=True) or sorted(pictures, key=by_number)
            return Document(path, tuple(bands), "bands")
        if _suffix(path.name) == ".hdr" and path.exists():
            if data := envi.data_of(path):
                return Document(path, (path, data), "envi")
            return Document(path, (), problem="its data file is missing")
        if _suffix(path.name) not in SUFFIXES and (header := envi.header_of(path)) and not is_readable(path):
            return Document(path, (header, path), "envi")
    except OSError as error:
        return Document(path, (), problem=error.strerror)
    return Document(path, (path,))


def find_documents(
    inputs: Iterable[PathLike], kind: str = "auto", skip: Path | None = None, passed_over: Counter[str] | None = None
) -> Iterator[Document]:
    """The documents in files, folders and globs. An input that gives none is one document with a problem.

    Args:
        skip: the output folder. What inkml wrote there, or in any other, is left out.
        passed_over: as the documents are taken, this counts every other file by its suffix, or as "no suffix" or
            "hidden".

    Raises:
        InputError: there are no inputs.
    """
    remaining = iter(inputs)
    if (first := next(remaining, None)) is None:
        raise InputError("the list of inputs is empty")
    search = _Search(kind, skip and skip.resolve(), Counter() if passed_over is None else passed_over)
    return chain.from_iterable(search.under(str(Path(each))) for each in chain([first], remaining))


@dataclass(frozen=True)
class _Search:
    kind: str
    output: Path | None
    passed_over: Counter[str]

    def under(self, given: str) -> Iterator[Document]:
        if glob.has_magic(given) and not os.path.lexists(given):
            documents, problem = self._matches(given), "no such file"
        elif Path(given).is_dir():
            documents, problem = self._walk(Path(given)), "the folder holds no scans or cubes"
        else:
            documents, problem = iter([open_document(given)]), ""
        yield next(documents, Document(Path(given), (), problem=problem))
        yield from documents

    def _matches(self, pattern: str) -> Iterator[Document]:
        for path in map(Path, glob.iglob(pattern, recursive=True)):  # noqa: PTH207
            if not path.is_dir():
                header = _header_for(path)
                is_cube = header and not fnmatch(header.name, Path(pattern).name)
                yield from [open_document(path)] if is_cube else self._file(path)
            elif "**" not in pattern:
                yield from self._walk(path)
        if "**" in pattern:  # glob says nothing of a folder that it cannot list
            for folder in glob.iglob(pattern[: pattern.rindex("**")] + "**/", recursive=True):  # noqa: PTH207
                if Path(folder).is_dir() and not os.access(folder, os.R_OK | os.X_OK):
                    yield Document(Path(folder), (), problem=os.strerror(errno.EACCES))

    def _walk(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Document]:
        try:
            names, folders = _listing(folder)
        except OSError as error:
            yield Document(folder, (), problem=error.strerror)
            return
        pictures = [name for name in names if _is_picture(name)]
        bands = []
        if self.kind != "scan" and len(pictures) <= MAX_BANDS:
            own = [path for name in pictures if not self._is_own(path := folder / name)]
            bands = bands_among(own, asked_for=self.kind == "cube")
        if bands:
            yield Document(folder, tuple(bands), "bands")
        above |= {folder.resolve()}
        for name in sorted(names + list(folders)):
            path = folder / name
            if name not in folders and not (bands and path in bands):
                yield from self._file(path, is_wanted=not (bands and _is_picture(name) and is_preview(path, bands[0])))
            elif name in folders and name.startswith("."):
                self.passed_over["hidden"] += 1
            elif name in folders and path.resolve() not in above:
                yield from self._walk(path, above)

    def _file(self, path: Path, is_wanted: bool = True) -> Iterator[Document]:
        if self._is_own(path):
            return
        suffix = _suffix(path.name)
        is_regular = suffix in SUFFIXES or path.is_file()  # opening a pipe would block
        if path.name.startswith("."):
            self.passed_over["hidden"] += 1
        elif is_wanted and is_regular and (suffix in SUFFIXES or is_readable(path)):
            yield open_document(path)
        elif not _header_for(path):
            self.passed_over[suffix or "no suffix"] += 1

    def _is_own(self, path: Path) -> bool:
        """Reports are known by their names wherever they are, and inkml's other files in an output folder."""
        if OWN_FILES.fullmatch(path.name) and _suffix(path.name) not in SUFFIXES:
            return (path.parent / STATE).exists() or path.parent.resolve() == self.output
        return "-" in path.name and bool(OWN_REPORTS.fullmatch("/".join(path.absolute().parts[-3:])))


def _header_for(path: Path) -> Path | None:
    """The ENVI header whose data this file is."""
    with suppress(OSError):
        if _suffix(path.name) not in SUFFIXES and (header := envi.header_of(path)) and envi.data_of(header) == path:
            return header
    return None


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122  (a Path for each of a million names is slow)


def _is_picture(name: str) -> bool:
    return _suffix(name) in IMAGE_SUFFIXES and not name.startswith(".")


def _listing(folder: Path) -> tuple[list[str], set[str]]:
    """The names of its files, and of its folders."""
    with os.scandir(folder) as entries:
        kinds = [(entry.name, Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()) for entry in entries]
    return [name for name, is_folder in kinds if not is_folder], {name for name, is_folder in kinds if is_folder}
