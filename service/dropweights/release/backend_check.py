"""What a backend must show before its outputs count as a release's."""

from dropweights.backends.protocol import Backend, Outputs
from dropweights.errors import ReleaseError
from dropweights.release.canary import disagreement, thinned
from dropweights.release.store import Release


class BackendCheck:
    """It reads the release once, so it keeps working if the folder is later moved."""

    def __init__(self, release: Release) -> None:
        self._release, self._manifest = str(release), release.manifest
        self._pixels, self._logits = release.canary()

    def weights(self, outputs: Outputs) -> Outputs:
        """Return the outputs if they carry the release's fingerprint, or raise `ReleaseError`."""
        if (outputs.fingerprint != self._manifest.fingerprint).any():
            raise ReleaseError(
                f"the backend holds other weights than {self._release}; give it the same release"
            )
        return outputs

    def canary(self, backend: Backend, timeout: float | None = None) -> None:
        """Raise `ReleaseError` unless the backend reproduces the release's stored logits."""
        logits = self.weights(backend.run(self._pixels, timeout)).logits
        found = disagreement(thinned(logits, self._logits.size), self._logits)
        if not found <= self._manifest.tolerance:
            raise ReleaseError(
                f"the backend does not reproduce {self._release}: its logits are off by "
                f"{found:.2g}, past the tolerance of {self._manifest.tolerance:.2g}"
            )
