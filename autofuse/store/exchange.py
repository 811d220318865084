"""Tuned schedules as a JSON file that can be reviewed, kept in version control and merged into any database."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict

from autofuse.ir.serialize import graph_from_json, graph_to_json
from autofuse.ir.signature import Signature
from autofuse.store import rows
from autofuse.store.errors import StoreError
from autofuse.store.records import Best, Json, Problem

FORMAT = "autofuse-schedules"
VERSION = 1  # every later reader must go on reading every earlier version
_LINE = 120


def dumps(records: Iterable[tuple[Problem, Best]]) -> str:
    """The same records always give the same text, with a step or a node to a line, so diffs stay small."""
    workloads: dict[tuple[str, str], Json] = {}
    for problem, best in sorted(records, key=lambda record: _order(record[0])):
        graph = graph_to_json(problem.graph)
        entry = {"name": problem.name, "graph": graph, "schedules": []}
        workloads.setdefault((problem.name, json.dumps(graph)), entry)["schedules"].append(
            {
                "shape": problem.label.replace("×", "x"),  # for the reader only
                "device": asdict(problem.device),
                "signature": problem.signature.to_json(),
                "arguments": problem.arguments,
                "best": asdict(best),
            }
        )
    return _layout({"format": FORMAT, "version": VERSION, "workloads": list(workloads.values())}) + "\n"


def loads(content: bytes, source: str) -> list[tuple[Problem, Best]]:
    """Every record of an export, or a StoreError that names `source` and the first bad one."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"{source} is not JSON ({error}). Give a file that `autofuse export` wrote.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise StoreError(f"{source} holds no autofuse schedules. Give a file that `autofuse export` wrote.")
    if document.get("version") not in range(1, VERSION + 1):
        raise StoreError(
            f"{source} has format version {document.get('version')!r}, and this autofuse reads up to {VERSION}. "
            "Upgrade autofuse."
        )
    with rows.decoding(source):
        workloads = list(document["workloads"])
    records = []
    for number, workload in enumerate(workloads, start=1):
        with rows.decoding(f"Workload {number} of {source}"):
            graph = graph_from_json(workload["graph"])
            for entry in workload["schedules"]:
                signature, device = Signature.from_json(entry["signature"]), rows.device(entry["device"])
                problem = Problem(workload["name"], graph, signature, device, entry["arguments"])
                records.append((rows.checked(problem), Best(**entry["best"])))
    return records


def _order(problem: Problem) -> tuple[str, str, str, Signature]:
    return problem.name, problem.graph.key, problem.device.name, problem.signature


def _layout(data: Json, indent: str = "", is_item: bool = False) -> str:
    """JSON that is indented only down to what fits on a line, or to the items of a list of plain records."""
    flat = json.dumps(data)
    is_record = is_item and isinstance(data, dict) and not any(isinstance(part, dict) for part in data.values())
    if is_record or not isinstance(data, dict | list) or len(indent) + len(flat) <= _LINE:
        return flat
    inner = indent + "  "
    if isinstance(data, list):
        return "[\n" + ",\n".join(inner + _layout(item, inner, is_item=True) for item in data) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(name)}: {_layout(part, inner)}" for name, part in data.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
