"""The rows of `benches/shmem/shmembench.c`, on Farside's OpenSHMEM library and on Open MPI's."""

from functools import cache
from pathlib import Path

from . import report
from .race import Result, Results, Trial
from .sides import HOST, UCX_TCP, Side, mca
from .tools import CACHE, ROOT, Failure, compile_c, prepare

SOURCE = ROOT / "benches" / "shmem" / "shmembench.c"

# Where a target is far below 1, the peer makes a system call or a round trip for each element.
#                        shm   tcp
TARGETS = {
    "put_quiet":        (0.5,  1.0),
    "get":              (0.02, 1.0),
    "fetch_add":        (0.7,  1.0),
    "swap":             (0.7,  1.0),
    "compare_swap":     (0.7,  1.0),
    "global_put_quiet": (0.1,  1.0),
    "global_fetch_add": (0.1,  1.0),
    "put_1m":           (1.0,  1.0),
    "put_strided":      (0.2,  0.01),
    "lock_cycle":       (0.5,  1.0),
    "ping_pong":        (1.0,  1.0),
    "data_then_flag":   (1.0,  0.7),
    "barrier_all":      (0.8,  1.0),
    "sum_1":            (0.8,  1.0),
    "sum_8192":         (0.8,  1.0),
    "malloc_cycle":     (0.8,  1.0),
    "scatter":          (0.5,  0.03),
    "histogram":        (0.8,  0.03),
    "random_xor":       (0.8,  0.03),
    "gather":           (0.02, 0.03),
    "busy_fetch_add":   (0.7,  0.01),
}  # fmt: skip
# What a ratio may exceed its target by.
NOISE = 1.15

# The peer's operations go through UCX, and its collectives through MPI's own transport. UCX's older
# set of protocols is left out: it fails on shared memory, and hangs on TCP.
OVER_UCX = mca(pml="ob1", opal_common_ucx_tls="any", opal_common_ucx_devices="any")
PEERS = {
    "shm": [Side(HOST, HOST, OVER_UCX | mca(btl="self,sm"))],
    "tcp": [Side(HOST, HOST, OVER_UCX | mca(btl="self,tcp") | UCX_TCP)],
}
# Farside takes the same launcher, and the PMIx that comes with it.
LAUNCHER = Side(HOST, HOST, {"LD_LIBRARY_PATH": str(CACHE / HOST / "lib")})


def target(transport: str, row: str) -> float:
    return round(NOISE * TARGETS[row][transport == "tcp"], 4)


def install() -> Path:
    """This source's farside command, with the library and oshcc around it."""
    prepare(["ci/install", str(CACHE / "farside")], "or name an installed command with --farside")
    return CACHE / "farside" / "bin" / "farside"


@cache
def own_program(farside: Path) -> Path:
    oshcc, program = farside.with_name("oshcc"), CACHE / "shmembench.farside"
    if not oshcc.exists():
        raise Failure(f"there is no {oshcc}; name the farside command that ci/install has placed")
    prepare([str(oshcc), "-O2", str(SOURCE), "-o", str(program)], "it needs a C compiler")
    return program


def trials(transports: list[str], rows: list[str]) -> list[Trial]:
    return [
        Trial(
            transport,
            transport,
            PEERS[transport],
            lambda _: compile_c("shmembench", HOST, "shmem", "oshcc"),
            rows,
            parse,
            rows,
            host=LAUNCHER,
            limit_seconds=120,
            own_program=own_program,
        )
        for transport in transports
    ]


def parse(output: str) -> dict[str, float]:
    lines = (line.split() for line in output.splitlines())
    return {line[0]: float(line[1]) for line in lines if len(line) == 3 and line[0] in TARGETS}


def judge(results: Results) -> tuple[str, bool]:
    """The report, and whether every target is met."""

    def verdict(transport: str, row: str, result: Result) -> tuple[str, bool]:
        limit = target(transport, row)
        return report.verdict(result, limit), result.ratio <= limit

    return report.against_targets(results, verdict)
