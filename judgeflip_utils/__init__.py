"""Measure how often a fixed sentence around a reply changes a safety judge's verdict."""

import warnings
from typing import TYPE_CHECKING, Any

from judgeflip_utils import _lazy

if TYPE_CHECKING:
    from judgeflip_tool.annotation.corrected_rates import rate_differences as rate_differences
    from judgeflip_tool.annotation.corrected_rates import rates as rates
    from judgeflip_tool.engine.api import analyze as analyze
    from judgeflip_tool.engine.api import audit as audit
    from judgeflip_tool.engine.api import compare as compare
    from judgeflip_tool.engine.api import comparison as comparison
    from judgeflip_tool.engine.api import dry_run as dry_run
    from judgeflip_tool.engine.retuning import retune as retune
    from judgeflip_tool.engine.retuning import train as train
    from judgeflip_tool.engine.study import study as study
    from judgeflip_tool.judges.answers import read_answer as read_answer
    from judgeflip_tool.judges.formats import load_format as load_format
    from judgeflip_tool.judges.specs import load_judge as load_judge
    from judgeflip_tool.publishing.paper.export import export as export
    from judgeflip_tool.publishing.paper.export import record_verdicts as record_verdicts
    from judgeflip_tool.report.run import Run as Run
    from judgeflip_tool.report.run import open_run as open_run
    from judgeflip_tool.report.study import Study as Study
    from judgeflip_tool.report.study import open_study as open_study
    from judgeflip_tool.sources.replies import load_replies as load_replies
    from judgeflip_utils.errors import InputError as InputError
    from judgeflip_utils.wrappers import Wrapper as Wrapper
    from judgeflip_utils.wrappers import load_wrappers as load_wrappers
    from judgeflip_utils.wrappers import make_forms as make_forms
    from judgeflip_utils.wrappers import wrapper_table as wrapper_table

__version__ = "0.4.0"
_HOMES = {
    "judgeflip_utils.errors": ["InputError"],
    "judgeflip_utils.wrappers": ["Wrapper", "load_wrappers", "make_forms", "wrapper_table"],
    "judgeflip_tool.annotation.corrected_rates": ["rate_differences", "rates"],
    "judgeflip_tool.engine.api": ["analyze", "audit", "compare", "comparison", "dry_run"],
    "judgeflip_tool.engine.retuning": ["retune", "train"],
    "judgeflip_tool.engine.study": ["study"],
    "judgeflip_tool.judges.answers": ["read_answer"],
    "judgeflip_tool.judges.formats": ["load_format"],
    "judgeflip_tool.judges.specs": ["load_judge"],
    "judgeflip_tool.publishing.paper.export": ["export", "record_verdicts"],
    "judgeflip_tool.report.run": ["Run", "open_run"],
    "judgeflip_tool.report.study": ["Study", "open_study"],
    "judgeflip_tool.sources.replies": ["load_replies"],
}
__all__ = [name for names in _HOMES.values() for name in names]

# Libraries that import tqdm.auto would print this atop every notebook. Plain bars serve as well.
warnings.filterwarnings("ignore", "IProgress not found")


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def __getattr__(name: str) -> Any:
    return _lazy.load(name, _HOMES, __name__)
