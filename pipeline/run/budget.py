"""What one fit may use."""

from dataclasses import dataclass, replace

from fitonce.storage.units import MIB

PROCESS_BYTES = 300 * MIB  # Python, the libraries and the compiler.
USUAL_FOOTER_BYTES = 32 * MIB  # Of Parquet files. The projections have slack for these two.
USUAL_LISTING_BYTES = 8 * MIB


@dataclass(frozen=True)
class Budget:
    memory: int
    threads: int
    processes: int = 0  # Local workers. With none, the threads run in this process.
    is_stated: bool = True  # False if `memory` is merely the machine's.
    has_own_threads: bool = True  # False on a cluster that others started, whose memory is not counted.
    footer: int = 0  # What Parquet footers take beyond the usual, in each process.
    listing: int = 0  # The same for the list of files, in this one.

    def part(self, count: int) -> "Budget":
        """For one of so many fits in the same processes."""
        return replace(self, memory=min(self.memory, self.baseline + (self.memory - self.baseline) // count))

    @property
    def baseline(self) -> int:
        return (PROCESS_BYTES + self.footer) * (1 + self.processes) + self.listing

    @property
    def baseline_in_words(self) -> str:
        footer = " and the footers of very many Parquet row groups" * bool(self.footer)
        listing = " and the list of the data's many files or deleted rows" * bool(self.listing)
        return f"the loaded libraries{footer}{listing} take {self.baseline // MIB} MiB"
