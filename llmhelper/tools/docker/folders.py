"""Which of the host's folders a container sees."""

from __future__ import annotations

import os
import posixpath
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from ...errors import ConfigError, InputError
from ...store.environment import Environment
from ...store.names import RECORDS
from .sharing import WORKSPACE, Sharing

Folder: TypeAlias = "str | os.PathLike[str] | Environment"


def _path_of(folder: Folder) -> Path:
    path = folder.folder if isinstance(folder, Environment) else Path(folder).expanduser()
    if path is None:
        raise InputError(f"{folder!r} has no folder to share with a container: use a FileSystemEnvironment.")
    if RECORDS in path.resolve().parts:
        raise InputError(f"{path} cannot be shared with a container: {RECORDS}/ holds a store's own records.")
    return path.absolute()


class Folders:
    """A workspace that can be written, and read-only mounts, each by its path in the container."""

    def __init__(self, workspace: Folder | None, mounts: Mapping[str, Folder]) -> None:
        given = {} if workspace is None else {WORKSPACE: _path_of(workspace)}
        for target, folder in mounts.items():
            place = posixpath.normpath("/" + target.lstrip("/"))
            if not target.startswith("/") or place == "/" or f"{place}/".startswith(f"{WORKSPACE}/"):
                raise InputError(
                    f"mounts maps a path in the container, outside {WORKSPACE}, to a folder here, as in "
                    f'{{"/data": "data"}}. {target!r} is not such a path.'
                )
            given[place] = _path_of(folder)
            if not given[place].exists():
                raise InputError(f"{given[place]} cannot be mounted at {place}: it does not exist.")
        self._sources = {target: path.resolve() for target, path in given.items()}
        self.workspace = self._sources.get(WORKSPACE)
        self.read_only = sorted(given.keys() - {WORKSPACE})
        # A sub-environment's records are in its parent's folder.
        self._may_be_store = not (isinstance(workspace, Environment) and workspace.prefix)
        writable = _path_of(workspace.root) if isinstance(workspace, Environment) else given.get(WORKSPACE)
        for path in given.values():
            # An earlier container may have put a link there.
            if writable and path.is_relative_to(writable) and ".." not in path.parts:  # noqa: SIM102
                if not path.resolve().is_relative_to(writable.resolve()):
                    raise InputError(f"A link leads from {path} out of {writable}: name the real folder.")

    def user(self) -> str | None:
        """Who has to run commands for the workspace's files to belong to the right person."""
        if self.workspace is None or sys.platform != "linux":
            return None
        folder = self.workspace.stat()
        return f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{folder.st_uid}:{folder.st_gid}"

    def _prepare(self, workspace: Path) -> None:
        if (workspace / RECORDS).is_symlink():
            raise ConfigError(f"{workspace / RECORDS} is a link, which cannot be hidden from a container.")
        try:
            # The records' folder has to exist to be covered, or a command could make it.
            (workspace / RECORDS if self._may_be_store else workspace).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"{workspace} cannot be the workspace: {error.strerror}.") from None

    def share(self) -> Sharing:
        """The folders as they are now, for one new container."""
        for source in self._sources.values():
            if source.resolve() != source:
                raise ConfigError(f"{source} has been replaced by a link, so no container is given it.")
        if self.workspace:
            self._prepare(self.workspace)
        return Sharing(self._sources)
