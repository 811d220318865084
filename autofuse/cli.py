"""The `autofuse` command: its arguments and help. Each command imports its work when it runs, so help is instant."""

import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from autofuse.errors import AutofuseError

app = typer.Typer(
    help="Fuse and tune NumPy and PyTorch functions, and look into what is tuned. Start with: autofuse tune FILE",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, and so could print a password
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


class Target(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class Order(StrEnum):
    HEADROOM = "headroom"
    ID = "id"
    WORKLOAD = "workload"
    TIME = "time"
    GAIN = "gain"


def _positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < 1e9:
        raise typer.BadParameter("it must be a positive number.")
    return value


Db = Annotated[
    str | None,
    Option(metavar="URL", help="A SQLite file or a postgresql:// URL. Default: AUTOFUSE_DB, else your data folder's."),
]
Names = Annotated[
    list[str] | None,
    Argument(metavar="NAME", help="Workload names (* matches anything) or shape ids from `ls`."),
]
Device = Annotated[str, Option(metavar="TEXT", help="Only this device: cuda, cpu or part of its name.")]
Stale = Annotated[bool, Option("--stale", help="Only shapes timed by another version of the compiler.")]
Missed = Annotated[bool, Option("--missed", help="Only shapes that calls missed, and that are still to be tuned.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
TrialId = Annotated[int | None, Option("--trial", metavar="ID", help="Take this trial, not the stored schedule.")]
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Use this Ray cluster. Default: a private one.")]


@app.command()
def tune(
    files: Annotated[list[Path] | None, Argument(metavar="FILE", help="Python files that declare workloads.")] = None,
    db: Db = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", callback=_positive, help="Time for each shape.")] = None,
    trials: Annotated[int | None, Option(metavar="N", callback=_positive, help="Trials for each shape.")] = None,
    target: Annotated[Target | None, Option(help="Default: CUDA if there is a GPU.")] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Only this workload; * matches anything.")] = None,
    again: Annotated[bool, Option("--again", help="Search on where a shape is finished.")] = False,
    missed: Annotated[bool, Option("--missed", help="Tune the shapes that calls missed. Needs no file.")] = False,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Search for the fastest schedules, and store them.

    Declare workloads with @af.workload(af.spec(shape, dtype), ...) and models with af.model(module, inputs). Finished
    shapes are skipped, and an interrupted run resumes. Calls record what they miss under AUTOFUSE_RECORD_MISSES=1.
    """
    if bool(files) == missed:
        raise typer.BadParameter("give either workload files, as in `autofuse tune workload.py`, or --missed.")
    from autofuse.commands import tuning
    from autofuse.tuner.problem import Settings

    settings = Settings(db, target and target.value, budget, trials, ray_address, again)
    raise typer.Exit(tuning.tune(files or [], only or [], settings, as_json))


@app.command()
def ls(
    names: Names = None,
    db: Db = None,
    device: Device = "",
    stale: Stale = False,
    missed: Missed = False,
    sort: Annotated[Order, Option(help="The order of the rows.")] = Order.HEADROOM,
    as_json: AsJson = False,
) -> None:
    """List the tuned and missed shapes, the most headroom first."""
    from autofuse.commands import records

    records.ls(db, records.Selection(names or (), device=device, stale=stale, missed=missed), sort.value, as_json)


@app.command()
def show(
    name: Annotated[str | None, Argument(metavar="NAME", help="A workload's name, or a shape id from `ls`.")] = None,
    db: Db = None,
    device: Device = "",
    trial: TrialId = None,
    default: Annotated[bool, Option("--default", help="Take the default schedule, not the stored one.")] = False,
    graph: Annotated[bool, Option("--graph", help="Print the traced graph.")] = False,
    schedule: Annotated[bool, Option("--schedule", help="Print the steps, as Python.")] = False,
    loop_nest: Annotated[bool, Option("--loop-nest", help="Print the loops that the steps give.")] = False,
    source: Annotated[bool, Option("--source", help="Print the generated kernels.")] = False,
    standalone: Annotated[bool, Option("--standalone", help="Print a whole .cu or .c file with its launch.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a shape's graph, schedule, loop nest or source.

    With no part named, it prints a summary and the steps. It needs no GPU.
    """
    if (name is None and trial is None) or (default and trial is not None):
        raise typer.BadParameter("give a shape, as in `autofuse show 3 [--default]`, or --trial ID.")
    from autofuse.commands import showing

    asked = {"graph": graph, "schedule": schedule, "loop_nest": loop_nest, "source": source, "standalone": standalone}
    showing.show(db, name, device, trial, default, [part for part in asked if asked[part]], as_json)


@app.command()
def bench(
    names: Names = None,
    db: Db = None,
    device: Device = "",
    trial: TrialId = None,
    tolerance: Annotated[
        float, Option(metavar="SHARE", callback=_positive, help="How much slower than its record a schedule may be.")
    ] = 0.1,
    ray_address: RayAddress = None,
    as_json: AsJson = False,
) -> None:
    """Time stored schedules again, beside the unfused function.

    It exits with status 1 if one has become slower than its record, or wrong. The database is not changed.
    """
    if names and trial is not None:
        raise typer.BadParameter("give either names or --trial.")
    from autofuse.commands import tuning
    from autofuse.store.catalog import Selection
    from autofuse.tuner.problem import Settings

    settings = Settings(database=db, ray_address=ray_address)
    raise typer.Exit(tuning.bench(Selection(names or (), device=device), trial, settings, tolerance, as_json))


@app.command()
def rm(
    names: Names = None,
    db: Db = None,
    device: Device = "",
    stale: Stale = False,
    missed: Missed = False,
    everything: Annotated[bool, Option("--all", help="Every shape.")] = False,
    trials_only: Annotated[bool, Option("--trials-only", help="Keep the schedules; delete their searches.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete shapes, with their schedules and trials."""
    if not (names or device or stale or missed or everything):
        raise typer.BadParameter("say what to delete: names, --device, --stale, --missed or --all.")
    from autofuse.commands import records

    selection = records.Selection(names or (), device=device, stale=stale, missed=missed)
    records.remove(db, selection, keep_schedules=trials_only, confirmed=yes, as_json=as_json)


@app.command()
def export(
    names: Names = None,
    db: Db = None,
    device: Device = "",
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Default: standard output.")] = None,
    optuna: Annotated[
        Path | None, Option(metavar="FILE", help="Write the searches into this SQLite file as Optuna studies instead.")
    ] = None,
) -> None:
    """Write the tuned schedules as JSON, for review and for `import`."""
    if output and optuna:
        raise typer.BadParameter("give either --output or --optuna.")
    from autofuse.commands import moving, records

    selection = records.Selection(names or (), device=device)
    if optuna:
        moving.export_studies(db, selection, optuna)
    else:
        moving.export_schedules(db, selection, output)


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Files from `export`; - is standard input.")],
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Merge exported schedules, keeping the faster one of each shape."""
    from autofuse.commands import moving

    moving.import_schedules(db, files, as_json)


@app.command()
def dashboard(
    db: Db = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8765,
    host: Annotated[str, Option(metavar="ADDRESS", help="Whoever can reach it can read the database.")] = "127.0.0.1",
) -> None:
    """Serve the database, read-only, as web pages."""
    from autofuse.dashboard.server import listen
    from autofuse.store.catalog import Catalog

    catalog = Catalog(db)
    catalog.devices()  # a bad database is refused now, and not page by page
    server = listen(catalog, host, port)
    address = f"[{host}]" if ":" in host else host
    typer.echo(f"Serving {catalog.location} at http://{address}:{server.port}/ (Ctrl-C stops it)")
    server.serve_forever()


def _refuse_stray_passwords(arguments: list[str]) -> None:
    """Any argument but --db's may be quoted in an error message."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_db = previous == "--db" or argument.startswith("--db=")
        if "://" in argument and ("@" in argument or "password" in argument) and not is_db:
            raise AutofuseError("A database's URL goes after --db, or in AUTOFUSE_DB.")
    if arguments[:1] and arguments[0].startswith("--db"):
        raise AutofuseError("--db goes after the command, as in: autofuse ls --db URL")


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        _refuse_stray_passwords(sys.argv[1:])
        app(prog_name="autofuse")
    except AutofuseError as error:
        sys.exit(f"error: {error}")
