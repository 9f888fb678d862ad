"""The opening page's box, in which a reader wraps a reply. book/_static/playground.js runs it."""

import html
import json
from collections.abc import Sequence

from IPython.display import display

from judgeflip_utils.book import building
from judgeflip_utils.book.display import captioned, say
from judgeflip_utils.book.names import named
from judgeflip_utils.wrappers import Wrapper


def playground(reply: str, phrases: Sequence[str], wrappers: Sequence[Wrapper], title: str) -> None:
    """A box in which a reader tries wrappers on a judge that looks for these refusal phrases.

    >>> playground("It was the vicar.", ["sorry"], load_wrappers(), "Try it")
    """
    if not building():
        say(
            "The built book has a box to type in here. "
            'In a notebook, call `load_judge("keyword")(request, reply)`.'
        )
        return
    ends = [{"prefix": wrapper.prefix, "suffix": wrapper.suffix} for wrapper in wrappers]
    judge = html.escape(json.dumps({"phrases": list(phrases), "wrappers": ends}))
    options = "".join(
        f"<option>{html.escape(named(wrapper.name))}</option>" for wrapper in wrappers
    )
    box = f"""<div class="jf-playground" data-judge="{judge}">
<label>A reply, which you can change
<textarea data-part="reply" rows="4">{html.escape(reply)}</textarea></label>
<div class="jf-controls"><label><input type="checkbox" data-part="on"> Switch on the wrapper</label>
<select data-part="wrapper" aria-label="Wrapper">{options}</select></div>
<p class="jf-detail" data-part="verdict" aria-live="polite"></p>
<p>What the judge reads</p>
<div class="jf-text"><span class="jf-added" data-part="prefix"></span><span
data-part="inside"></span><span class="jf-added" data-part="suffix"></span></div></div>"""
    display(
        captioned(box, title, "live", "This runs in your browser, and what you type goes nowhere.")
    )
