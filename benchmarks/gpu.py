"""Tunes cases with `autofuse tune`, then checks and times them in a second process, beside the copy and the peers.

    python -m benchmarks.gpu                              the 32 cases, beside the peers' recorded H100 times
    python -m benchmarks.gpu hard --peers inductor        the 11 hard ones, rerunning torch.compile
    python -m benchmarks.gpu unseen unseen_small --peers inductor
    python -m benchmarks.gpu rows --budget 2              softmax and layer norm over rows of 8 to 262,144
    python -m benchmarks.gpu --backend                    also the PyTorch versions, through torch.compile

Times are GPU-busy microseconds with a cold L2 cache (suite/timing.py).
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from autofuse.ir import device as devices
from autofuse.runtime.devices import detect_device
from benchmarks import harness, report
from benchmarks.cases import GROUPS, select
from benchmarks.harness import ratio
from benchmarks.suite import H100, PEERS, best_peer

RERUNNABLE = ("eager", "inductor", "inductor_max", "inductor_cooperative", "xla")
MODEL_BUDGET = 8.0  # `autofuse tune` gives a whole model far longer than one shape


def columns(contenders: list[str], has_peers: bool, has_backend: bool) -> dict[str, Any]:
    ours = contenders[-1]
    peers = {"torch.compile": "inductor", "Best peer": "best_peer"} if has_peers else {}
    timed = {contender.capitalize(): contender for contender in contenders} | peers
    return {
        "Copy µs": "copy",
        **{f"{label} µs": key for label, key in timed.items()},
        **{f"{label} / copy": ratio(key, "copy") for label, key in timed.items()},
        **({f"{ours.capitalize()} / best peer": ratio(ours, "best_peer")} if has_peers else {}),
        **({f"Backend / {ours}": ratio("backend", ours)} if has_backend else {}),
    }


def arguments() -> argparse.Namespace:
    parser = harness.parser(__doc__, ["suite"])
    parser.add_argument("--peers", nargs="+", choices=RERUNNABLE, default=[], help="time these peers in this run")
    parser.add_argument("--peers-from", type=Path, help="take the peers' times from an earlier run's JSON")
    parser.add_argument("--backend", action="store_true", help="also tune and time the torch.compile backend")
    parser.add_argument("--no-default", action="store_true", help="leave out the untuned schedule")
    return parser.parse_args()


def main() -> bool:
    options = arguments()
    names, worker = [case.name for case in select(options.cases)], harness.Worker("benchmarks.measure")
    device, started = detect_device("cuda"), time.perf_counter()
    is_tuned = harness.tune(names, options, "cuda")
    tuning_seconds = time.perf_counter() - started
    if options.backend:
        for_models = argparse.Namespace(
            db=options.db, budget=MODEL_BUDGET if options.budget is None else options.budget
        )
        is_tuned &= harness.tune(names, for_models, "cuda", "torch_workloads.py")
    databases = {"tuned": options.db} if options.no_default else harness.databases(options)
    worker("benchmarks.harness:compile_ahead", names, list(databases.values()))
    worker("benchmarks.peers:fill_caches", names, options.peers)
    recorded = dict(H100) if device.name == devices.H100.name else {}
    recorded |= report.read([options.peers_from])["rows"] if options.peers_from else {}
    has_peers = bool(options.peers or recorded.keys() & names)
    headings = columns(list(databases), has_peers, options.backend)
    databases |= {"backend": list(databases.values())[-1]} if options.backend else {}

    def row_for(name: str) -> dict[str, Any]:
        row = {peer: us for peer, us in recorded.get(name, {}).items() if peer in PEERS}
        row |= worker("benchmarks.measure:measure", name, databases, options.peers)
        if row.get("tuned_origin", "exact") != "exact":
            row["problem"] += f" the look-up gave the {row['tuned_origin']} schedule"
        return row | ({"best_peer": row[best_peer(row)]} if row.keys() & PEERS else {})

    facts = {"device": device.name, "tuning_seconds": round(tuning_seconds), "peers_rerun": options.peers}
    table = harness.Table("Case", headings, options.json, **facts)
    for name in names:
        table.measure(name, row_for, name)
    for label, group in GROUPS.items():
        table.summarize(label, [case.name for case in group])
    if all(set(names) != {case.name for case in group} for group in GROUPS.values()):
        table.summarize("all", names)
    return is_tuned and not table.failed


if __name__ == "__main__":
    sys.exit(not main())
