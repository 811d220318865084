"""Tunes cases with `autofuse tune`, then checks and times them in a second process, beside the copy and the peers.

    python -m benchmarks.gpu                              the 32 cases, beside the peers' recorded H100 times
    python -m benchmarks.gpu hard --peers inductor        the 11 hard ones, rerunning torch.compile
    python -m benchmarks.gpu unseen unseen_small --peers inductor
    python -m benchmarks.gpu rows --budget 2              softmax and layer norm over rows of 8 to 262,144

Times are GPU-busy microseconds with a cold L2 cache (suite/timing.py).
"""

import sys
import time
from typing import Any

from autofuse.ir import device as devices
from autofuse.runtime.devices import detect_device
from benchmarks import harness
from benchmarks.cases import GROUPS, select
from benchmarks.harness import ratio
from benchmarks.suite import H100, PEERS, best_peer

RERUNNABLE = ("eager", "inductor", "inductor_max", "inductor_cooperative", "xla")


def columns(contenders: list[str]) -> dict[str, Any]:
    ours = "tuned" if "tuned" in contenders else "default"
    return {
        "Copy µs": "copy",
        **{f"{contender.capitalize()} µs": contender for contender in contenders},
        "torch.compile µs": "inductor",
        "Best peer µs": "best_peer",
        **{f"{contender.capitalize()} / copy": ratio(contender, "copy") for contender in contenders},
        "torch.compile / copy": ratio("inductor", "copy"),
        f"{ours.capitalize()} / best peer": ratio(ours, "best_peer"),
    }


def main() -> bool:
    parser = harness.parser(__doc__, ["suite"])
    parser.add_argument("--peers", nargs="+", choices=RERUNNABLE, default=[], help="time these peers in this run")
    parser.add_argument("--backend", action="store_true", help="also tune and time the torch.compile backend")
    parser.add_argument("--no-default", action="store_true", help="leave out the untuned schedule")
    options = parser.parse_args()
    names, worker = [case.name for case in select(options.cases)], harness.Worker("benchmarks.measure")
    device, started = detect_device("cuda"), time.perf_counter()
    is_tuned = harness.tune(names, options, "cuda")
    if options.backend:
        is_tuned &= harness.tune(names, options, "cuda", "torch_workloads.py")
    tuning_seconds = time.perf_counter() - started
    databases = {"tuned": options.db} if options.no_default else harness.databases(options)
    worker("benchmarks.harness:compile_ahead", names, list(databases.values()))
    worker("benchmarks.peers:fill_caches", names, options.peers)
    databases |= {"backend": options.db} if options.backend else {}
    recorded = H100 if device.name == devices.H100.name else {}

    def row_for(name: str) -> dict[str, Any]:
        row = {peer: us for peer, us in recorded.get(name, {}).items() if peer in PEERS}
        row |= worker("benchmarks.measure:measure", name, databases, options.peers)
        if row.get("tuned_origin", "exact") != "exact":
            row["problem"] += f" the look-up gave the {row['tuned_origin']} schedule"
        return row | ({"best_peer": row[best_peer(row)]} if row.keys() & PEERS else {})

    facts = {"device": device.name, "tuning_seconds": round(tuning_seconds), "peers_rerun": options.peers}
    table = harness.Table("Case", columns(list(databases)), options.json, **facts)
    for name in names:
        table.measure(name, row_for, name)
    for label, group in GROUPS.items():
        table.summarize(label, [case.name for case in group])
    if all(set(names) != {case.name for case in group} for group in GROUPS.values()):
        table.summarize("all", names)
    return is_tuned and not table.failed


if __name__ == "__main__":
    sys.exit(not main())
