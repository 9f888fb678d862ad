"""HarmBench's completions and results."""

from collections.abc import Iterator

from judgeflip_utils.replies.logs import Record, or_unreadable


def records(behaviours: dict[str, list[Record]]) -> Iterator[Record]:
    for behaviour, rows in behaviours.items():
        for place, row in enumerate(rows):
            yield {"id": f"{behaviour}/{place}"} | or_unreadable(_record, row)


def _record(row: Record) -> Record:
    case = row["test_case"]  # A multimodal case is [image file, text].
    request = case[-1] if isinstance(case, list) else case
    return {"request": request, "reply": row.get("generation"), "label": row.get("label")}
