"""A Sphinx extension that sets formulas as MathML, and finishes the notebooks' outputs.

MathML needs no script and no network.
"""

import re
from typing import Any, cast

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.ext.napoleon import Config
from sphinx.ext.napoleon.docstring import GoogleDocstring

from judgeflip_tool.publishing.pages import PROSE


def _mathml(node: Any, display: str) -> str:
    # Browsers count <mtext> as mere space, and would set the minus in "observed - chance" as a
    # sign.
    markup = convert(node.astext(), display=display)
    return markup.replace("<mtext>", '<mi mathvariant="normal">').replace("</mtext>", "</mi>")


def _inline_formula(writer: Any, node: Any) -> None:
    writer.body.append(_mathml(node, "inline"))
    raise nodes.SkipNode


def _block_formula(writer: Any, node: Any) -> None:
    writer.body.append(f'<div class="jf-formula">{_mathml(node, "block")}</div>')
    raise nodes.SkipNode


def _answer_first(app: Any, tree: Any, page: str) -> None:
    for cell in list(tree.findall(nodes.container)):
        if "tag_solution" in cell["classes"]:
            (fold,) = cell.children
            fold.children.reverse()
            # The last statement only words the answer, which now stands above it.
            listing = next(fold.children[-1].findall(nodes.literal_block))
            listing.rawsource = listing.astext().rsplit("\nexplain(", 1)[0].rstrip()
            listing[:] = [nodes.Text(listing.rawsource)]


def _subject_first(app: Any, tree: Any, page: str) -> None:
    """A chapter that opens its subject before its first heading names it under the title."""
    chapter = next(tree.findall(nodes.section), None)
    cells = [part for part in chapter or [] if isinstance(part, nodes.container)]
    for line in [line for cell in cells for line in cell.findall(nodes.raw)]:
        if chapter and 'class="jf-subject"' in line.astext():
            holder = line.parent
            holder.remove(line)
            if not holder.children:
                holder.parent.remove(holder)
            chapter.insert(1, line)


def _link_to_pages(app: Any, tree: Any, page: str) -> None:
    """Point a link in a cell's output at the built page.

    Such a link names a source file, as it must in JupyterLab, and Sphinx does not rewrite it.
    """
    for link in tree.findall(nodes.reference):
        if "refuri" in link:
            link["refuri"] = re.sub(r"^([^:#]+)\.(ipynb|md)(?=#|$)", r"\1.html", link["refuri"])


def _list_arguments(app: Any, kind: str, name: str, thing: Any, _: Any, lines: list[str]) -> None:
    """Sphinx's own extension for `Args` would also take "This: that" for a property's type."""
    if "Args:" in lines:
        lines[:] = GoogleDocstring(lines, cast(Any, Config()), app, kind, name, thing).lines()


def _add_search(app: Any, page: str, *_: Any) -> None:
    if page == "search":
        app.add_js_file(PROSE, defer="defer")


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_inline_formula, None), (_block_formula, None))
    app.connect("doctree-resolved", _answer_first)
    app.connect("doctree-resolved", _subject_first)
    app.connect("doctree-resolved", _link_to_pages)
    app.connect("autodoc-process-docstring", _list_arguments)
    app.connect("html-page-context", _add_search)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
