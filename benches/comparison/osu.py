"""The one-sided OSU Micro-Benchmarks, which the user has built for each MPI."""

import re
from functools import cache, partial
from pathlib import Path

from . import report
from .race import Result, Results, Trial
from .sides import HOST, PEERS
from .tools import Failure

ATOMICS = ["fop_latency", "cas_latency"]
TESTS = ["put_latency", "get_latency", "acc_latency", *ATOMICS, "put_bw", "get_bw"]
TARGET = 1.15
SIZES = [1 << power for power in range(23)]
# OSU takes one count of iterations for a job, so each band of sizes is a job of its own.
BANDS = [SIZES[:13], SIZES[13:18], SIZES[18:]]
# Messages that are timed at each size of a band.
MESSAGES = {"shm": [100_000, 5_000, 200], "tcp": [1_280, 256, 48]}
# The same for a bandwidth test, whose messages are so much quicker that it needs more to warm up.
BURST_MESSAGES = MESSAGES | {"tcp": [12_800, 768, 64]}
# OSU's 64 in the last band would take most of a run's time.
BURSTS = [64, 64, 16]
ONLY_SIZE = "one element"


def is_bandwidth(test: str) -> bool:
    return test.endswith("_bw")


@cache
def program(folder: Path, test: str, mpi: str) -> Path:
    found = sorted(path for path in (folder / mpi).rglob(f"osu_{test}") if path.is_file())
    if not found:
        raise Failure(
            f"there is no osu_{test} under {folder / mpi}; "
            "build OSU there with that MPI's mpicc, as docs/benchmarks.md describes"
        )
    return found[0].resolve()


def trials(folder: Path, transports: list[str], tests: list[str], sizes: range) -> list[Trial]:
    program(folder, tests[0], HOST)
    chosen = []
    for transport in transports:
        for test in tests:
            job = partial(
                Trial,
                f"{test} on {transport}",
                transport,
                PEERS[transport],
                partial(program, folder, test),
            )
            counts = (BURST_MESSAGES if is_bandwidth(test) else MESSAGES)[transport]
            for band, messages, burst in zip(BANDS, counts, BURSTS, strict=True):
                count = messages // burst if is_bandwidth(test) else messages
                flags = ["-i", str(count), "-x", str(max(1, count // 10))]
                flags += ["-W", str(burst)] if is_bandwidth(test) else []
                if test in ATOMICS:
                    chosen.append(job(flags, partial(parse, test), [ONLY_SIZE]))
                    break
                if rows := [str(size) for size in band if size in sizes]:
                    flags += ["-m", f"{rows[0]}:{rows[-1]}"]
                    chosen.append(job(flags, partial(parse, test), rows))
    return chosen


def parse(test: str, output: str) -> dict[str, float]:
    """Nanoseconds for one message of each size."""
    times = {}
    for size, figure in re.findall(r"^(\d+) +(\d+\.\d+)\s*$", output, re.MULTILINE):
        # As OSU comes it prints 0.04 µs, which could be 12% off.
        if int(figure.replace(".", "")) < 20 and len(figure.partition(".")[2]) < 4:
            raise Failure(
                f"osu_{test} printed {figure}, too few digits to compare; "
                "build it with CPPFLAGS='-UFLOAT_PRECISION -DFLOAT_PRECISION=4'"
            )
        ns = int(size) / float(figure) * 1e3 if is_bandwidth(test) else float(figure) * 1e3
        times[ONLY_SIZE if test in ATOMICS else size] = ns
    return times


def size_name(row: str) -> str:
    if row == ONLY_SIZE:
        return row
    power = (int(row).bit_length() - 1) // 10
    return f"{int(row) >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def cells(result: Result) -> list[str]:
    verdict = report.verdict(result, TARGET)
    return [verdict, report.times(result), result.best_peer, f"{result.median_ratio:.2f}"]


def judge(results: Results) -> tuple[str, bool]:
    """The report, and whether every size is within the target."""
    heading = ["Test", "Size", "Ratio", "Farside / best peer", "Peer", "By medians"]
    worst, beyond = [], []
    for group, rows in results.items():
        lines = {row: [group, size_name(row), *cells(result)] for row, result in rows.items()}
        worst.append(lines[max(rows, key=lambda row: rows[row].ratio)])
        beyond += [lines[row] for row in rows if rows[row].ratio > TARGET]
    medians = [result.median_ratio for rows in results.values() for result in rows.values()]
    count = len(medians)
    parts = [
        "The worst size of each test. Times are for one message.",
        report.table([heading, *worst]),
        f"{count - len(beyond)} of {count} sizes are within {TARGET}.",
        f"By medians {sum(m <= TARGET for m in medians)} are, and the worst is {max(medians):.2f}.",
    ]
    if beyond:
        parts += ["The others:", report.table([heading, *beyond])]
    return "\n\n".join(parts), not beyond
