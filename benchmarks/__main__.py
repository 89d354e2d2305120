"""Prints each figure beside what it is compared with. Run it on an idle machine."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import checking, encryption, rounds, unet3plus

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="holds BUSI, BrEaST, BUS-UCLM and pet")
parser.add_argument("--peer", type=Path, required=True, help="holds the stock job's job.py, client.py and model.py")
parser.add_argument("parts", nargs="*", default=["rounds", "overhead", "unet3plus", "encryption", "check", "scale"])
options = parser.parse_args()

print("| Work | Ours | Beside | Ratio |\n|---|---|---|---|")
for part in options.parts:
    with tempfile.TemporaryDirectory() as folder:
        scratch, data = Path(folder), options.data.resolve()
        os.environ["FEDSCAN_HOME"] = str(scratch / "home")
        rows = {
            "rounds": rounds.beside_peer(data, options.peer.resolve(), scratch),
            "overhead": rounds.overhead(scratch),
            "unet3plus": unet3plus.steps(),
            "encryption": encryption.beside_stock(),
            "check": checking.beside_monai(data),
            "scale": checking.at_scale(scratch),
        }
        for row in rows[part]:
            print(row, flush=True)
