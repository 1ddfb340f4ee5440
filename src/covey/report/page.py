"""A summary as an HTML page that needs no other file and runs no script."""

import base64
import io
import warnings
from importlib.resources import files

import jinja2
import matplotlib
from matplotlib.figure import Figure

from covey import plot
from covey._backend.text import printable
from covey._version import __version__
from covey.report.summary import Picture, Summary


def render(summary: Summary) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "image": _image}
    template = environment.from_string((files("covey.report") / "page.html").read_text("utf-8"))
    return template.render(summary=summary, version=__version__)


def _image(picture: Picture) -> str:
    # Text stays text in the SVG, so the browser's fonts show scripts that matplotlib's lack.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure, stream = Figure(picture.size, layout="constrained"), io.BytesIO()
        picture.draw(plot, figure.add_subplot())
        figure.savefig(
            stream, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Type"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()
