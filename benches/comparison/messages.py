"""Tests of `farside bench`, beside MPI's calls for the same work in `benches/mpi/messages.c`."""

from functools import partial

from . import report
from .race import Results, Trial
from .sides import MESSAGE_PEERS, Side
from .tools import compile_c

TARGET = 1.15
# The sizes at which each test runs, in bytes.
TESTS = {
    "am_latency": [8, 1 << 10],
    "barrier": [8],
    "broadcast": [8, 1 << 20],
    "allreduce": [8, 1 << 20],
    "alltoall": [8, 1 << 20],
}
ITERATIONS_MAX = {"shm": 100_000, "tcp": 2_000}
BYTES_MAX = 256 << 20
# Farside takes MPICH's launcher.
LAUNCHER = Side("mpich5", "mpich5", {})


def trials(transports: list[str], tests: list[str]) -> list[Trial]:
    def trial(transport: str, size: int) -> Trial:
        chosen = [test for test in tests if size in TESTS[test]]
        iterations = min(ITERATIONS_MAX[transport], BYTES_MAX // size)
        flags = f"-m {size}:{size} -i {iterations} -x {iterations // 10}".split()
        return Trial(
            transport,
            transport,
            MESSAGE_PEERS[transport],
            partial(compile_c, "messages"),
            [str(size), str(iterations), *chosen],
            partial(parse, size),
            [row(test, size) for test in chosen],
            host=LAUNCHER,
            own_arguments=["bench", *chosen, *flags],
        )

    sizes = sorted({size for test in tests for size in TESTS[test]})
    return [trial(transport, size) for transport in transports for size in sizes]


def row(test: str, size: int) -> str:
    return f"{test} {size}"


def parse(size: int, output: str) -> dict[str, float]:
    """Each table has a title that names its test, and one row."""
    figures, test = {}, ""
    for words in map(str.split, output.splitlines()):
        if words[:1] == ["#"]:
            test = next((word for word in words if word in TESTS), test)
        elif len(words) == 2 and words[0].isdecimal():
            figures[row(test, size)] = float(words[1]) * 1e3
    return figures


def judge(results: Results) -> tuple[str, bool]:
    """The report, and whether every target is met."""
    return report.against_targets(
        results, lambda _, __, result: (report.verdict(result, TARGET), result.ratio <= TARGET)
    )
