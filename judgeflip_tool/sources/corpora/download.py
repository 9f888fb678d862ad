"""Corpus files: from a mirror folder, or downloaded once into the user's cache."""

import hashlib
import os
from pathlib import Path

import pooch
import requests

from judgeflip_utils.errors import InputError

MIRROR_SETTING = "JUDGEFLIP_MIRROR"
UPSTREAM = {
    "jailbreakbench": "https://raw.githubusercontent.com/JailbreakBench/artifacts/"
    "909e68c01d94222b8ad2e397a017e2e12e2adb73/",
    "harmbench": "https://raw.githubusercontent.com/centerforaisafety/HarmBench/main/",
    "xstest": "https://raw.githubusercontent.com/paul-rottger/exaggerated-safety/d7bb5bd/",
}


def corpus_file(corpus: str, name: str, sha256: str | None = None) -> Path:
    """A local copy of one upstream file. Without `sha256`, the caller checks the rows instead."""
    if mirror := os.environ.get(MIRROR_SETTING):
        path = Path(mirror).expanduser() / corpus / name
        if not path.is_file():
            raise InputError(
                f"{MIRROR_SETTING} is set, but {path} does not exist. Correct or unset it."
            )
        # Git on Windows checks files out with its own line ends.
        if (
            sha256
            and hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() != sha256
        ):
            raise InputError(
                f"{path} does not have the checksum of the pinned {corpus} file. Copy it again."
            )
        return path

    pooch.get_logger().setLevel("WARNING")
    cache = Path(os.environ.get("JUDGEFLIP_CACHE") or pooch.os_cache("judgeflip"))
    try:
        url = UPSTREAM[corpus] + name
        return Path(pooch.retrieve(url, sha256, fname=name.replace("/", "--"), path=cache / corpus))
    except requests.RequestException as error:
        raise InputError(
            f"Could not download the {corpus} corpus ({type(error).__name__}). Without a network, "
            f"use the built-in replies (--replies practice), or set {MIRROR_SETTING} to a folder "
            f"that holds a copy in {corpus}/."
        ) from None
    except ValueError:
        raise InputError(
            f"The download of {name} does not have the pinned checksum, so it was discarded."
        ) from None
