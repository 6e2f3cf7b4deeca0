"""The files that tell git what to run, which a model must not write: they would run on the host."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_NAMES_A_PATH = re.compile(r'^[ \t]*(hookspath|path) *= *"?([^"#;\n]*[^"#;\s])', re.IGNORECASE | re.MULTILINE)
# What `git init`, `git clone` and setting an author write. Any other key might name a program.
_PLAIN_KEYS = {
    "core": "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks",
    "user": "name|email",
    r'remote "[\w./-]+"': "url|fetch|tagOpt",
    r'branch "[\w./-]+"': "remote|merge",
}
_PLAIN_SECTIONS = (rf"\[{name}\]\n(?:\t(?:{keys}) = [^\n\\]*\n)*" for name, keys in _PLAIN_KEYS.items())
_PLAIN_CONFIG = re.compile(f"(?:{'|'.join(_PLAIN_SECTIONS)})*".encode())
_LONGEST_CONFIG = 1 << 20


def is_git_directory(names: Collection[str]) -> bool:
    """From the names in a folder. Git goes by these too, whatever the folder is called."""
    found = set(map(str.casefold, names))
    return "head" in found and ("commondir" in found or {"objects", "refs"} <= found)


def _config(path: Path) -> bytes | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LONGEST_CONFIG:
            return path.read_bytes()
    return None


def named_by_config(folder: Path) -> Iterator[Path]:
    """The hooks folders and included settings of the repositories that hold this folder."""
    for top in (folder, *folder.parents):
        for key, value in _NAMES_A_PATH.findall(os.fsdecode(_config(top / ".git/config") or b"")):
            base = top / ".git" if key.lower() == "path" else top
            yield Path(os.path.realpath(base / os.path.expanduser(value)))


def steers_git(real: Path) -> bool:
    """Whether writing this file could change what git runs. A HEAD can make any folder a repository."""
    if real.name.casefold() == "head" or any(map(real.is_relative_to, named_by_config(real.parent))):
        return True
    for folder in real.parents:
        with suppress(OSError):
            if os.path.lexists(folder / "HEAD") and is_git_directory([*os.listdir(folder), real.name]):
                return True
    return False


def could_run(repository: Path) -> list[Path]:
    """What has to go from a git directory, or a link to one, before git may be run near it."""
    if repository.is_symlink() or not repository.is_dir():
        return [repository]
    found = [repository / name for name in ("commondir", "rebase-merge")]
    config, hooks = repository / "config", repository / "hooks"
    if config.is_symlink() or (text := _config(config)) is None or not _PLAIN_CONFIG.fullmatch(text):
        found.append(config)
    try:
        if hooks.is_symlink() or not all(name.endswith(".sample") for name in os.listdir(hooks)):
            found.append(hooks)
    except OSError:
        found.append(hooks)
    return [path for path in found if os.path.lexists(path)]
