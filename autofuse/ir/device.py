"""What scheduling needs to know about a processor."""

from dataclasses import dataclass

WARP = 32
LINE = 128  # bytes in a GPU's cache line
SECTOR = 32  # the fewest bytes that its memory delivers
MAX_THREADS = 1024
REGISTERS = 65536  # on one multiprocessor


@dataclass(frozen=True)
class Device:
    target: str  # "cuda" or "cpu"
    name: str
    capability: int = 0  # 90 for sm_90
    processors: int = 1  # multiprocessors, or CPU threads
    shared_bytes: int = 0  # the most that one block may ask for
    max_cluster: int = 1
    cache_bytes: int = 32 * 2**20  # the last level
    vector_bytes: int = 16

    @property
    def is_gpu(self) -> bool:
        return self.target == "cuda"


H100 = Device("cuda", "NVIDIA H100 80GB HBM3", 90, 132, 227 * 2**10, 16, 50 * 2**20)
