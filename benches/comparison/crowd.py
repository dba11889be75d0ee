"""`benches/mpi/crowd.c`: a fence and a contended lock, with more ranks than cores."""

from functools import partial

from . import report
from .race import Results, Trial
from .sides import OPENMPI5_SHM
from .tools import compile_c

RANKS = [8, 32]
TIMED = ["fence", "increment"]
SHARE = "least_share"


def trials(rank_counts: list[int]) -> list[Trial]:
    program = partial(compile_c, "crowd")
    return [
        Trial(f"{ranks} ranks", "shm", [OPENMPI5_SHM], program, [], parse, [*TIMED, SHARE], ranks)
        for ranks in rank_counts
    ]


def parse(output: str) -> dict[str, float]:
    lines = (line.split() for line in output.splitlines())
    return {line[0]: float(line[1]) for line in lines if line and line[0] in (*TIMED, SHARE)}


def timed(results: Results) -> Results:
    return {group: {row: rows[row] for row in TIMED} for group, rows in results.items()}


def judge(results: Results) -> tuple[str, bool]:
    """The report. These rows have no targets, so they miss none."""
    lines = [["Row", *results]]
    for row in TIMED:
        cells = (rows[row] for rows in results.values())
        lines.append([f"`{row}`", *(f"{report.ratio(c)}: {report.times(c)}" for c in cells)])
    shares = (rows[SHARE] for rows in results.values())
    lines.append([f"`{SHARE}`", *(f"{share.ours:.2f} / {share.theirs:.2f}" for share in shares)])
    key = (
        f"A cell holds the ratio, then Farside's figure / {OPENMPI5_SHM.name}'s.\n"
        f"`{SHARE}` is the slowest rank's increments over the mean, in the least fair round."
    )
    return f"{report.table(lines)}\n\n{key}", True
