"""HTML templates. Everything put into them is escaped."""

from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from inkml import __version__
from inkml.report import wording
from inkml.report.colours import ink_colour

TEMPLATES = Environment(
    loader=PackageLoader("inkml.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    undefined=StrictUndefined,
)
TEMPLATES.globals |= {"wording": wording, "ink_colour": ink_colour, "version": __version__}
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(template).render(values, now=datetime.now().astimezone())
