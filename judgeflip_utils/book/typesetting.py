"""A Sphinx extension: formulas as MathML, which needs no script or network, and solutions with their answer first."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert


def _mathml(node: Any, display: str) -> str:
    # Browsers count <mtext> as mere space, and would set the minus in "observed - chance" as a sign.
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


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_inline_formula, None), (_block_formula, None))
    app.connect("doctree-resolved", _answer_first)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
