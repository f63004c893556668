"""HTML templates. Everything put into them is escaped."""

import hashlib
import os
import re
from pathlib import Path, PurePosixPath

from jinja2 import Environment, PackageLoader

TEMPLATES = Environment(loader=PackageLoader("inkml.report"), autoescape=True, trim_blocks=True)


def report_stem(path: str) -> PurePosixPath:
    """Where a document's report lies in the output folder, without its suffix. Safe as a file name and in a URL."""
    code = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    return PurePosixPath("reports", code[:2], f"{re.sub(r'[^A-Za-z0-9_]+', '-', Path(path).stem)[:60]}-{code}")


def write_html(path: Path, template: str, **values: object) -> None:
    # File names need not be valid text.
    path.write_text(TEMPLATES.get_template(template).render(values), encoding="utf-8", errors="replace")
