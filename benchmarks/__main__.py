"""Measures each figure beside what it is compared with, and rewrites its table in docs/performance.md."""

import argparse
import os
import re
import tempfile
from pathlib import Path

from benchmarks import checking, commands, encryption, predicting, rounds, scaling, unet3plus, volumes
from benchmarks.measure import COMPARISON, Places

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PARTS = {  # Each is a table: its header, and what yields its rows.
    "rounds": (COMPARISON, [rounds.beside_peer, rounds.tiny_round, rounds.frozen_backbone, unet3plus.steps]),
    "encryption": (COMPARISON, [encryption.beside_stock]),
    "predict": (COMPARISON, [predicting.beside_plain_loop, predicting.pruned, predicting.encrypted_request]),
    "check": (COMPARISON, [checking.beside_monai]),
    "commands": (commands.HEADER, [commands.small_and_large]),
    "scale": (scaling.HEADER, [scaling.sites_rounds_and_weights]),
    "datasets": (checking.HEADER, [checking.at_scale]),
    "large-ct": (volumes.HEADER, [volumes.large_ct]),
    "by-hand": (COMPARISON, [volumes.by_hand]),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="holds BUSI, BrEaST, BUS-UCLM, lung-ct-patches and pet")
parser.add_argument("--peer", type=Path, required=True, help="holds the stock job's job.py, client.py and model.py")
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of: {', '.join(PARTS)}")
options = parser.parse_args()

for part in options.parts:
    header, measures = PARTS[part]
    table = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for measure in measures:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["FEDSCAN_HOME"] = str(Path(scratch, "home"))
            for cells in measure(Places(options.data.resolve(), options.peer.resolve(), Path(scratch))):
                table.append(f"| {' | '.join(cells)} |")
                print(table[-1], flush=True)
    marker = f"<!-- benchmarks: {part} -->\n"
    PAGE.write_text(re.sub(rf"{marker}(\|.*\n)*", marker + "\n".join(table) + "\n", PAGE.read_text("utf-8")), "utf-8")
