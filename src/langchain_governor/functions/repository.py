"""Creates a session's git repository and commits to it, so that a kill at any point leaves it sound."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from langchain_governor.errors import import_extra
from langchain_governor.functions.records import FILE_NAME

_AUTHOR = b"langchain-governor <langchain-governor@localhost>"
_FILE_MODE = 0o100644
_LOCK_TIMEOUT_SECONDS = 120
_STALE_SECONDS = 1.0


def require_extra() -> None:
    """Raise unless the `sessions` extra is installed."""
    for module in ("dulwich.repo", "filelock"):
        import_extra(module, "sessions")


def file_lock(path: Path, timeout: float = _LOCK_TIMEOUT_SECONDS) -> AbstractContextManager[Any]:
    """Return a lock between processes, which the system frees when its holder dies."""
    from filelock import FileLock

    return FileLock(path, timeout=timeout, poll_interval=0.005, thread_local=False)


def create(folder: Path, header: bytes) -> None:
    """Create a session's repository, whole or not at all. If another process is first, keep its one."""
    from dulwich.repo import Repo

    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".new-", dir=folder.parent))
    try:
        Repo.init(str(draft), default_branch=b"main").close()
        (draft / FILE_NAME).write_bytes(header)
        draft.rename(folder)
    except OSError:
        if not (folder / FILE_NAME).exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def commit(folder: Path) -> None:
    """Commit the session's file as it is now, if it has changed."""
    from dulwich.index import Index, index_entry_from_stat
    from dulwich.objects import Blob, Commit, Tree
    from dulwich.refs import HEADREF
    from dulwich.repo import Repo

    from langchain_governor.functions.packing import loose_path, note_version, whole_file

    git, name = folder / ".git", FILE_NAME.encode()
    with file_lock(git / "governor-commit"), Repo(str(folder)) as repo:
        with open(folder / FILE_NAME, "r+b") as file:
            stat = os.fstat(file.fileno())
            data = file.read(stat.st_size)
            os.fsync(file.fileno())
        blob = Blob.from_string(data[: data.rfind(b"\n") + 1])

        head = repo.refs.follow(HEADREF)[1]
        parent: Any = repo[head] if head else None
        tree: Any = repo[parent.tree] if parent else Tree()
        tree.add(name, _FILE_MODE, blob.id)
        if parent and tree.id == parent.tree:
            return

        new = Commit()
        new.tree, new.parents = tree.id, [head] if head else []
        new.author = new.committer = _AUTHOR
        new.author_time = new.commit_time = int(time.time())
        new.author_timezone = new.commit_timezone = 0
        new.message = b"Record the calls of one scope\n"
        for item in (blob, tree, new):
            with whole_file(loose_path(git, item.id)) as loose:
                loose.write(item.as_legacy_object(compression_level=1))

        index = Index(git / "index")
        index[name] = index_entry_from_stat(stat, blob.id, _FILE_MODE)
        _past_stale_lock(index.write)
        _past_stale_lock(lambda: repo.refs.set_if_equals(HEADREF, None, new.id))
        repo.close()  # Windows cannot delete a pack that is open.
        note_version(git, blob)


def _past_stale_lock(write: Callable[[], object]) -> None:
    """Write one of git's files. A lock on it that outlasts a short wait was left by a killed process."""
    from dulwich.file import FileLocked

    try:
        write()
    except FileLocked as locked:
        with suppress(FileNotFoundError):
            age = time.time() - os.stat(locked.lockfilename).st_mtime
            time.sleep(min(_STALE_SECONDS, max(0.0, _STALE_SECONDS - age)))
            os.remove(locked.lockfilename)
        write()
