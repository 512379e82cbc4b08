"""A page as one HTML file that needs no network and no scripts."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from posbias.render.figures import as_bytes
from posbias.render.page import Figure, Page
from posbias.render.tables import printable


def as_html(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("posbias.render"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(image=_image, kind=lambda block: type(block).__name__)
    return printable(environment.get_template("report.html").render(page=page))


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + b64encode(as_bytes(figure, "svg")).decode()
