"""One version of one model on the replicas of a Triton Inference Server, over gRPC."""

import math
import socket
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Lock
from time import monotonic, sleep

import grpc

from dropweights.backends.protocol import Check, Outputs
from dropweights.backends.triton.replica import Model, Replica
from dropweights.credentials import File, read_tls
from dropweights.errors import (
    DeadlineError,
    DropweightsError,
    InputError,
    OverloadedError,
    ReleaseError,
    UnavailableError,
)
from dropweights.imaging.preprocessing import Pixels

LOOKUP_SECONDS = 1.0

_CHANNEL = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # Otherwise a new channel would inherit the connection that it replaces.
    ("grpc.use_local_subchannel_pool", 1),
    # Images go to the address given, never through a web proxy from the environment.
    ("grpc.enable_http_proxy", 0),
]


class TritonBackend:
    """A run goes to the least busy replica that passes `check`, and to the next if that fails.

    `addresses` is `HOST:PORT`, or several with commas; each address of a name is a replica.
    Call `check_ready` regularly to follow a name's changes. `timeout` is the most seconds that any
    run waits. `ca` or `cert` enables TLS, and the files are read again for each new connection.
    """

    def __init__(
        self,
        addresses: str,
        name: str,
        version: int,
        check: Check,
        timeout: float = 30,
        *,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
    ) -> None:
        self._files = (ca, cert, key)
        self._tls = read_tls(*self._files) if any(self._files) else None
        self._addresses, self._model = addresses, Model(name, version, check, timeout)
        self._replicas: dict[str, Replica] = {}
        self._turns, self._lock, self._next_lookup = count(), Lock(), -math.inf
        self._closed = False

    def run(self, pixels: Pixels, timeout: float | None = None) -> Outputs:
        deadline = monotonic() + min(self._model.timeout, math.inf if timeout is None else timeout)
        usable = self._usable() or list(self._replicas.values())
        turn, failures = next(self._turns) % max(1, len(usable)), []
        for replica in sorted(usable[turn:] + usable[:turn], key=lambda it: it.load):
            try:
                return replica.run(pixels, deadline)
            except DeadlineError:
                raise
            except DropweightsError as error:
                failures.append(type(error)(str(error)))  # Its traceback would hold the pixels.
        raise self._most_hopeful(failures)

    def check_ready(self) -> None:
        """Raise the reason if no replica can answer. It waits for new replicas' first checks."""
        if monotonic() >= self._next_lookup:
            self._follow_names()
        while not self._usable() and not all(it.probed for it in self._replicas.values()):
            sleep(0.005)
        problems = [replica.problem for replica in self._replicas.values()]
        if all(problems):
            raise self._most_hopeful(list(filter(None, problems)))

    def close(self) -> None:
        with self._lock:
            self._closed, replicas, self._replicas = True, self._replicas, {}
        for replica in replicas.values():
            replica.close()

    def _usable(self) -> list[Replica]:
        return [replica for replica in self._replicas.values() if not replica.problem]

    def _follow_names(self) -> None:
        """A replica that has left its name serves on until it fails, or a listed one is ready."""
        listed = {
            address: given
            for given in map(str.strip, self._addresses.split(","))
            for address in _resolve(given)
        }
        with self._lock:
            if self._closed:
                return
            replicas = self._replicas | {
                address: Replica(address, partial(self._connect, address, given), self._model)
                for address, given in listed.items()
                if address not in self._replicas
            }
            relieved = any(not replicas[address].problem for address in listed)
            gone = [it for it in replicas.keys() - listed if relieved or replicas[it].problem]
            leaving = [replicas.pop(address) for address in gone]
            self._replicas, self._next_lookup = replicas, monotonic() + LOOKUP_SECONDS
        for replica in leaving:
            replica.close()

    def _connect(self, address: str, authority: str) -> grpc.Channel:
        """`authority` has the name that the replica's certificate must hold."""
        target = f"ipv6:{address}" if address.startswith("[") else f"ipv4:{address}"
        options = [*_CHANNEL, ("grpc.default_authority", authority)]
        if not self._tls:
            return grpc.insecure_channel(target, options)
        with suppress(InputError):  # Half-written files will be whole at a later attempt.
            self._tls = read_tls(*self._files)
        return grpc.secure_channel(target, self._tls.for_channel(), options)

    def _most_hopeful(self, failures: list[DropweightsError]) -> DropweightsError:
        """A caller should try again if any replica may recover by itself."""
        if not failures:
            return UnavailableError(f"Triton at {self._addresses}: the name has no address yet")
        best = min(
            failures,
            key=lambda it: (isinstance(it, ReleaseError), not isinstance(it, OverloadedError)),
        )
        return type(best)(str(best))


def _resolve(address: str) -> list[str]:
    """`HOST:PORT` to each of its `IP:PORT`, or to none while the name is unknown."""
    host, _, port = address.rpartition(":")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    places = ((str(place[0]), str(place[1])) for *_, place in found)
    return [f"[{ip}]:{number}" if ":" in ip else f"{ip}:{number}" for ip, number in places]
