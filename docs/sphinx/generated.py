"""The parts of the manual that come from the code. A comment in a page says where each goes."""

import re
from base64 import b64encode
from importlib import import_module
from inspect import isclass
from io import BytesIO

import matplotlib

import pgmvid

SHOW_OUTPUT = "<!-- The manual shows what these examples give. -->"
_NOTEBOOK = "---\nfile_format: mystnb\nkernelspec:\n  name: python3\n---\n"


def gallery(app):
    sections = []
    for name, path in pgmvid.shipped_models().items():
        app.env.note_dependency(str(path))
        model, picture = pgmvid.load_model(name), BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            pgmvid.plot.model_graph(model).savefig(picture, format="svg")
        source = f"data:image/svg+xml;base64,{b64encode(picture.getvalue()).decode()}"
        needs = ", ".join(f"`{each}`" for each in model.needs) or "no data"
        sections += [
            f"## `{name}`",
            model.declarations.doc.strip(),
            f"```{{math}}\n{model.to_latex()}\n```",
            f'<img class="plates" alt="The factor graph of {name}" src="{source}">',
            f"It needs {needs}.",
            f"<details><summary>models/{path.name}</summary>",
            f"```yaml\n{path.read_text(encoding='utf-8')}```",
            "</details>",
        ]
    return "\n\n".join(sections)


def api(module_name):
    module = import_module(module_name)
    lines = [f".. currentmodule:: {module_name}", ""]
    names = pgmvid.__dir__() if module is pgmvid else module.__all__
    for name in sorted(names, key=lambda name: name.endswith(("Error", "Warning"))):
        if isclass(getattr(module, name)):
            lines += [f".. autoclass:: {name}", "   :members:", "   :undoc-members:"]
            lines += ["   :inherited-members:"] * (name == "Model")
        elif callable(getattr(module, name)):
            lines += [f".. autofunction:: {name}"]
        lines.append("")
    return "```{eval-rst}\n" + "\n".join(lines) + "```"


def fill_in(app, page, source):
    text = source[0]
    if SHOW_OUTPUT in text:
        text = _NOTEBOOK + text.replace("```python", "```{code-cell} ipython3")
    text = re.sub("<!-- gallery -->", lambda _: gallery(app), text)
    source[0] = re.sub(r"<!-- api: ([\w.]+) -->", lambda found: api(found[1]), text)


def set_out_arguments(app, what, name, thing, options, lines):
    """Docstrings are plain text, in which a line such as 'name: meaning' starts a paragraph."""
    text = re.sub(r"^(\w+(?:, \w+)*): ", r"\n**\1**: ", "\n".join(lines), flags=re.M)
    lines[:] = re.sub(r"`([^`]+)`(?=\w)", r"`\1`\\ ", text).split("\n")
    keep_bars(app, None, lines)


def keep_bars(app, context, lines):
    """|x| is a size, and not one of Sphinx's substitutions."""
    lines[:] = [re.sub(r"\|(\w+)\|", r"\\|\1\\|", line) for line in lines]


def setup(app):
    app.connect("source-read", fill_in)
    app.connect("autodoc-process-docstring", set_out_arguments)
    app.connect("sphinx-click-process-options", keep_bars)
