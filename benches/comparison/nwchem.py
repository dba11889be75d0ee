"""Debian's NWChem on `benches/mpi/benzene.nw`, against its own MPI's one-sided calls."""

import re
import shutil
from pathlib import Path
from statistics import median

from . import report
from .race import Results, Trial
from .sides import Side, mca
from .tools import ROOT, install

GROUP, ROW = "NWChem", "benzene"
TARGET = 1.0
HARTREE = -232.311488
LIMIT_SECONDS = 300
PEER = Side(
    "openmpi4",
    "openmpi4",
    mca(pml="ob1", btl="self,vader", osc="^ucx")
    | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
)


def program(_mpi: str) -> Path:
    name = "nwchem.openmpi"
    if not shutil.which(name):
        install("install_packages", "nwchem-openmpi", cure="it needs Debian 12 and sudo")
    return Path(name)


def trials() -> list[Trial]:
    job = [str(ROOT / "benches" / "mpi" / f"{ROW}.nw")]
    return [Trial(GROUP, "shm", [PEER], program, job, parse, [ROW], 2, PEER, LIMIT_SECONDS)]


def parse(output: str) -> dict[str, float]:
    """The wall time, if the energy is right."""
    energy = re.search(r"Total DFT energy = +(\S+)", output)
    wall = re.search(r"Total times .* wall: +(\S+)s", output)
    if not energy or not wall or abs(float(energy[1]) - HARTREE) > 1e-6:
        return {}
    return {ROW: float(wall[1]) * 1e9}


def judge(results: Results) -> tuple[str, bool]:
    """The report, and whether Farside's best run is no slower than the host's."""
    result = results[GROUP][ROW]
    lines = [["One-sided calls", "Best", "Median", "Seconds in each round"]]
    for side, rounds in result.rounds.items():
        seconds = [f"{ns / 1e9:.1f}" for ns in (min(rounds), median(rounds), *rounds)]
        lines.append([side, *seconds[:2], ", ".join(seconds[2:])])
    verdict = f"The ratio of the best rounds is {report.verdict(result, TARGET)}."
    return f"{report.table(lines)}\n\n{verdict}", result.ratio <= TARGET
