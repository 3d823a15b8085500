"""What one fit may use."""

from dataclasses import dataclass

from fitonce.storage.units import MIB

PROCESS_BYTES = 300 * MIB  # Python, the libraries and the compiler.


@dataclass(frozen=True)
class Budget:
    memory: int
    threads: int
    processes: int = 0  # Local workers. With none, the threads run in this process.
    is_stated: bool = True  # False if `memory` is merely the machine's.
    has_own_threads: bool = True  # False on a cluster that others started, whose memory is not counted.

    @property
    def baseline(self) -> int:
        return PROCESS_BYTES * (1 + self.processes)
