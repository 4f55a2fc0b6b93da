"""What a sandbox keeps where in its directory."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

_SHARED_PARENT = Path("/var/tmp")
_SHARED_PREFIX = "vacate-sandbox-"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def marker(self) -> Path:
        """Says that the directory is ours to clear, and stays after `down`."""
        return self.root / ".vacate-sandbox"

    @property
    def config(self) -> Path:
        return self.root / "vacate.yaml"

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def manifest(self) -> Path:
        """How to start each server. It exists only once the sandbox is ready."""
        return self.data / "manifest.json"

    @property
    def owner(self) -> Path:
        """The process whose end is the sandbox's end, if there is one."""
        return self.data / "owner.json"

    @property
    def pids(self) -> Path:
        return self.data / "pids"

    def pid_file(self, name: str) -> Path:
        return self.pids / f"{name.replace('/', '-')}.json"

    def log(self, name: str) -> Path:
        return self.logs / f"{name.replace('/', '-')}.log"

    def audit_log(self, cluster: str) -> Path:
        return self.log(f"{cluster}/audit")

    def lock(self) -> FileLock:
        return FileLock(self.root / ".vacate-sandbox.lock")

    def make_folder(self, name: str, user: tuple[int, int] | None = None) -> Path:
        """Make a server's folder. Another user may not get through our parents, so theirs lies outside."""
        folder = self.data / name
        if user is None:
            folder.mkdir()
        else:
            folder.symlink_to(tempfile.mkdtemp(prefix=_SHARED_PREFIX, dir=_SHARED_PARENT))
            os.chown(folder, *user)
        return folder

    def outside_folders(self) -> list[Path]:
        targets = [entry.readlink() for entry in self.data.glob("*") if entry.is_symlink()]
        return [t for t in targets if t.parent == _SHARED_PARENT and t.name.startswith(_SHARED_PREFIX)]

    def remove_data(self) -> None:
        for folder in [*self.outside_folders(), self.data]:
            shutil.rmtree(folder, ignore_errors=True)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step, readable by its owner alone."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    os.replace(draft.name, path)
