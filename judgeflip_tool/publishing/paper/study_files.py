"""A study's report.html and paper/. A file that the user has edited is never touched."""

from pathlib import Path, PurePosixPath

from judgeflip_tool.publishing.paper.export import paper_files
from judgeflip_tool.report.folders import replacing_ours, write_files
from judgeflip_tool.report.study import Study
from judgeflip_utils.errors import log

# Lists what was written beside the parts, so that nothing else is replaced.
_WRITTEN = ".judgeflip-study.json"


def remove_report(folder: Path) -> None:
    with replacing_ours(folder, _WRITTEN):
        pass


def write_report(study: Study, folder: Path) -> None:
    if not study.parts:
        return
    files = {f"paper/{name}": content for name, content in paper_files(study).items()}
    files["report.html"] = study.page().encode(errors="backslashreplace")
    remove_report(folder)  # Whatever is still in the way is the user's.
    placed = {}
    for name, content in files.items():
        path = PurePosixPath(name)
        while (folder / path).exists() and (folder / path).read_bytes() != content:
            path = path.with_suffix(f".new{path.suffix}")
        if str(path) != name:
            log.warning(f"{folder / name} was edited and is kept. Today's is {folder / path}.")
        placed[str(path)] = content
    with replacing_ours(folder, _WRITTEN) as staging:
        write_files(staging, placed)
