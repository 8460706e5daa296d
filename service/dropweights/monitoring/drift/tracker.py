"""One release's watch in this process, kept in step with the other processes' through its file."""

from collections import deque
from threading import Lock

import msgspec

from dropweights.monitoring.drift.state import StateFile
from dropweights.monitoring.drift.watch import Sighting, Watch

_MAX_UNSAVED = 50_000


class Tracker:
    """Images count at once here. `sync` replays them on whatever the others have saved meanwhile.

    So replicas run one test between them, and no answer waits for the disk.
    """

    def __init__(self, file: StateFile | None) -> None:
        self.watch, self.lock = Watch(), Lock()
        self._file, self._unsaved = file, deque[Sighting](maxlen=_MAX_UNSAVED)
        self._changed = False
        if file:
            with file.locked():
                self.watch = file.read_if_changed() or self.watch

    def see(self, sighting: Sighting) -> None:
        with self.lock:
            if self.watch.see(sighting) and self._file:
                self._unsaved.append(sighting)

    def shifted(self, scanner: str) -> bool:
        found = self.watch.scanners.get(scanner)
        return found is not None and found.shifted

    def sync(self, time: float) -> None:
        """For one thread at a time. If it raises, nothing is lost, and the next call catches up."""
        with self.lock:
            self._changed |= self.watch.settle(time)
        if not self._file:
            return
        with self._file.locked():
            saved = self._file.read_if_changed()
            with self.lock:
                if saved:
                    for sighting in self._unsaved:
                        saved.see(sighting)
                    self.watch, self._changed = saved, saved.settle(time)
                taken = len(self._unsaved)
                if not (taken or self._changed or not self._file.path.exists()):
                    return
                content = msgspec.json.encode(self.watch)
            self._file.write(content)
            with self.lock:
                self._changed = False
                for _ in range(taken):
                    self._unsaved.popleft()
