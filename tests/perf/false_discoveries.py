"""How often whole searches confirm an improvement: on pure noise, and with one node 3 deviations better."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from simulated import PLANTED, noisy_search

RUNS = 200


def confirmed(seed, gain):
    with tempfile.TemporaryDirectory() as folder, noisy_search(folder, seed, gain).run() as run:
        return [id for id, item in run.comparisons.items() if item.verdict == "improvement"]


if __name__ == "__main__":
    false = sum(bool(confirmed(seed, 0)) for seed in range(RUNS))
    found = sum(PLANTED in confirmed(seed, 3) for seed in range(RUNS, 2 * RUNS))
    print(json.dumps({"runs": RUNS, "confirmed_on_noise": false, "confirmed_planted": found}))
