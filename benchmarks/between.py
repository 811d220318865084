"""An untuned size between two tuned sizes that are four times apart, beside tuning that size itself.

Each case is tuned at a quarter of its batch and at the whole, and then run at a little over half.
"""

import copy
import sys
from typing import Any

from autofuse.runtime.devices import detect_device
from benchmarks import harness
from benchmarks.cases import select

CASES = ["bias_gelu", "layer_norm", "rms_norm_backward", "softmax_long_rows", "batch_norm_relu", "softmax_columns"]


def main() -> bool:
    options = harness.parser(__doc__, CASES).parse_args()
    cases, worker = select(options.cases), harness.Worker("benchmarks.measure")
    ends = [f"{case.name}@{batch}" for case in cases for batch in (case.batch // 4, case.batch)]
    middles = [f"{case.name}@{case.batch * 9 // 16}" for case in cases]
    # The ends go into a database that never sees the middles.
    apart = copy.copy(options)
    apart.db = harness.new_database()
    is_tuned = harness.tune(ends, options, "cuda") & harness.tune(middles, apart, "cuda")
    databases = {"untuned": options.db, "tuned": apart.db}
    worker("benchmarks.harness:compile_ahead", middles, list(databases.values()))
    columns: dict[str, Any] = {"Look-up": "untuned_origin", "Untuned µs": "untuned", "Tuned µs": "tuned"}
    columns["Untuned / tuned"] = harness.ratio("untuned", "tuned")
    table = harness.Table("Case@batch", columns, options.json, device=detect_device("cuda").name)
    for name in middles:
        table.measure(name, worker, "benchmarks.measure:measure", name, databases, [])
    table.summarize("all", middles)
    return is_tuned and not table.failed


if __name__ == "__main__":
    sys.exit(not main())
