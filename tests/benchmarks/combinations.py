"""Every combination of process, domain, solver and model piece.

python tests/benchmarks/combinations.py table    rewrites docs/combinations.md
python tests/benchmarks/combinations.py law      checks each cell that works against its prior
python tests/benchmarks/combinations.py start    runs the pilot on cells that hold every pair
python tests/benchmarks/combinations.py pitfalls tries awkward data and requests on those cells
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import pytest
from cell_checks import check_law, check_sampler_can_start
from cell_table import covering, selected_cells, working_cells, write_page
from cells import ALL_PIECES
from pitfalls import crossed_with


def run(jobs):
    failures = 0
    for check, cell in jobs:
        try:
            check(cell)
        except (Exception, pytest.fail.Exception) as error:
            failures += 1
            print(f"{check.__name__}: {cell}: {error!r}", flush=True)
    print(f"{failures} of {len(jobs)} checks failed, in {time.process_time():.0f} CPU seconds")
    sys.exit(bool(failures))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["table"]:
            write_page()
        case ["law"]:
            run([(check_law, cell) for cell in (*selected_cells(), *working_cells(ALL_PIECES))])
        case ["start"]:
            # A basis by hand has thousands of features, which take minutes to transport.
            cells = [cell for cell in working_cells() if not cell.by_hand]
            run([(check_sampler_can_start, cell) for cell in covering(cells)])
        case ["pitfalls"]:
            run(crossed_with(covering(working_cells())))
        case _:
            sys.exit(__doc__)
