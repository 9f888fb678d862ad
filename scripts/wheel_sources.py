"""Build hook: a wheel carries the book's sources and data.

An editable install reads them from the checkout.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WheelSources(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            for part in ("_config.yml", "_toc.yml", "notebooks", "book", "docs", "data"):
                build_data["force_include"][part] = f"judgeflip_utils/sources/{part}"
