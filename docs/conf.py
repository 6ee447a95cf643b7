"""The manual, with the cards and the tutorials: sphinx-build -W -c docs . site"""

import inspect
import re
from typing import Any

from bayesnet.core.model import Model
from bayesnet.core.options import get_options

project, root_doc, html_title, html_theme = "bayesnet", "docs/index", "bayesnet", "furo"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst"]
include_patterns += ["models", "models/*", "models/**README.md", "docs", "tutorials", "tutorials/*"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
nb_execution_mode = "off"  # the notebooks are stored with their outputs, and tests run them
default_role = "literal"
autodoc_default_options = {"members": True, "inherited-members": "object,dict,ValueError"}
autodoc_member_order, autodoc_typehints, napoleon_use_ivar = "bysource", "none", True


def add_options(
    app: Any, member_type: str, name: str, member: Any, options: Any, lines: list[str]
) -> None:
    """A model's options are documented where they are defined."""
    if isinstance(member, type) and issubclass(member, Model):
        lines.append("")
        for option in get_options(member).values():
            text = re.sub(r"([*_])", r"\\\1", option.help)
            lines.append(f":param {option.name}: {text}")


def format_signature(
    app: Any, member_type: str, name: str, member: Any, *_: Any
) -> tuple[str, None] | None:
    """That of a model's fields. Sphinx would show its `__new__`, which only checks their names."""
    if not (isinstance(member, type) and issubclass(member, Model)):
        return None
    _self, *parameters = inspect.signature(member.__init__).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])), None


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", add_options)
    app.connect("autodoc-process-signature", format_signature)
