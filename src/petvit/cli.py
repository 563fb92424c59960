"""The `petvit` command. Each subcommand calls the Python function of the same name."""

import re
import signal
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import petvit
from petvit.defaults import HORIZON_MONTHS, TOLERANCE_MONTHS
from petvit.errors import PetvitError
from petvit.startup import importing, quiet_libraries
from petvit.tracers import TRACERS

app = typer.Typer(
    help="From raw brain PET to a cross-validated Alzheimer's classifier. For research only.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Scans = Annotated[
    list[Path],
    Argument(
        metavar="SCAN...|COHORT", help="NIfTI, Analyze or ECAT files, DICOM folders, or one table."
    ),
]
Cohort = Annotated[Path, Argument(metavar="COHORT", help="A table: subject, pet, tracer, label.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="The model folder of a run.")]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Tracer = Annotated[str | None, Option(help=f"One of {', '.join(TRACERS)}.")]
T1 = Annotated[list[Path] | None, Option("--t1", metavar="SCAN", help="A T1 MRI; one per scan.")]
CT = Annotated[list[Path] | None, Option("--ct", metavar="SCAN", help="A head CT; one per scan.")]
Orientation = Annotated[
    str | None,
    Option(metavar="LAS|RAS|...", help="Where the voxel axes point, if a file does not record it."),
]
Positive = Annotated[str | None, Option(metavar="CLASS", help="The disease class.")]
Control = Annotated[
    str | None, Option(metavar="CLASS", help="The healthy class, which z-scores start from.")
]
Recipe = Annotated[str, Option(metavar="NAME|FILE.toml", help="The settings to start from.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="SECTION.KEY=VALUE", help="Change a setting; repeatable."),
]
Features = Annotated[bool, Option("--features", help="Also write features.npz.")]
People = Annotated[int, Option(min=1, help="How many people; half have AD.")]
Jobs = Annotated[int | None, Option(min=1, help="Cores to use.  [default: all]")]
Device = Annotated[str, Option(help="Where the network runs: auto, cpu, cuda or cuda:N.")]
Cache = Annotated[
    Path | None, Option(metavar="DIR", help="Where work is kept.  [default: in the output]")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask cluster for preprocessing and features.")
]
Tables = Annotated[
    list[Path] | None,
    Option("--table", metavar="FILE", help="Diagnoses or covariates; repeatable."),
]
Label = Annotated[
    str | None, Option(metavar="conversion|diagnosis|COLUMN", help="What the classes are.")
]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="Your own name for subject, date, diagnosis..."),
]
Meanings = Annotated[
    list[str] | None,
    Option("--meaning", metavar="'WORDS=CLASS'", help="What a diagnosis means; repeatable."),
]
Keep = Annotated[
    list[str] | None,
    Option("--keep", metavar="COLUMN", help="Bring a column that was left behind; repeatable."),
]
Dates = Annotated[str | None, Option(metavar="ORDER", help="day-first, month-first or year-first.")]
Level = Annotated[
    int | None, Option(min=0, max=4, help="ADNI's processing level.  [default: the commonest]")
]
Horizon = Annotated[float, Option(help="Months within which MCI-c converts.")]
Tolerance = Annotated[float, Option(help="Months of leeway around the horizon.")]
KeepReverters = Annotated[
    bool, Option("--keep-reverters", help="Keep people whose diagnosis went back.")
]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"petvit {version('petvit')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Output = Path("petvit-demo"),
    tracer: Tracer = "fdg",
    people: People = 60,
    recipe: Recipe = "default",
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """Simulate a small cohort, then run it."""
    _call("demo", **locals())


@app.command()
def run(
    cohort: Annotated[
        Path,
        Argument(
            metavar="COHORT|FOLDER", help="A table: subject, pet, tracer, label. Or a folder."
        ),
    ],
    output: Output,
    tracer: Tracer = None,
    positive: Positive = None,
    control: Control = None,
    orientation: Orientation = None,
    recipe: Recipe = "default",
    settings: Settings = None,
    fold: Annotated[
        int | None,
        Option(min=0, metavar="K", help="Train only this fold, for a later call to gather."),
    ] = None,
    features: Features = False,
    tables: Tables = None,
    label: Label = None,
    columns: Columns = None,
    meanings: Meanings = None,
    keep: Keep = None,
    dates: Dates = None,
    level: Level = None,
    horizon: Horizon = HORIZON_MONTHS,
    tolerance: Tolerance = TOLERANCE_MONTHS,
    keep_reverters: KeepReverters = False,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """From scans to cross-validation, a model and a report."""
    _call("run", **locals())


@app.command()
def predict(
    model: Model,
    scans: Scans,
    output: Output,
    tracer: Tracer = None,
    t1: T1 = None,
    ct: CT = None,
    orientation: Orientation = None,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """Probabilities for new scans; with labels, an external test."""
    result = _call("predict", **locals())
    raise typer.Exit(1 if len(result.failed) else 0)


@app.command()
def preprocess(
    scans: Scans,
    output: Output,
    tracer: Tracer = None,
    t1: T1 = None,
    ct: CT = None,
    orientation: Orientation = None,
    recipe: Recipe = "default",
    settings: Settings = None,
    features: Features = False,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """MNI images, regional values and quality checks only."""
    result = _call("preprocess", **locals())
    raise typer.Exit(1 if len(result.failed) else 0)


@app.command()
def cohort(
    folder: Annotated[Path, Argument(help="An ADNI download, a BIDS dataset, or any folder.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The table to write.")],
    tracer: Tracer = None,
    tables: Tables = None,
    label: Label = None,
    columns: Columns = None,
    meanings: Meanings = None,
    keep: Keep = None,
    dates: Dates = None,
    level: Level = None,
    horizon: Horizon = HORIZON_MONTHS,
    tolerance: Tolerance = TOLERANCE_MONTHS,
    keep_reverters: KeepReverters = False,
    debug: Debug = False,
) -> None:
    """From a folder of scans and its tables to a labelled cohort."""
    _call("cohort", **locals())


@app.command()
def pretrain(
    scans: Scans,
    output: Output,
    tracer: Tracer = None,
    orientation: Orientation = None,
    recipe: Recipe = "default",
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """DINO on unlabelled scans; gives a reusable backbone."""
    _call("pretrain", **locals())


@app.command()
def update(
    model: Model,
    cohort: Cohort,
    output: Output,
    tracer: Tracer = None,
    orientation: Orientation = None,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """Add labelled scans to an ELM model, without retraining."""
    _call("update", **locals())


@app.command()
def compare(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Output folders of run; with --cohort, recipes."),
    ],
    output: Output,
    cohort: Annotated[
        Path | None, Option(metavar="TABLE", help="Run each recipe on this cohort first.")
    ] = None,
    tracer: Tracer = None,
    positive: Positive = None,
    control: Control = None,
    settings: Settings = None,
    jobs: Jobs = None,
    device: Device = "auto",
    cache: Cache = None,
    scheduler: Scheduler = None,
    debug: Debug = False,
) -> None:
    """Runs side by side on the same people, with paired intervals."""
    _call("compare", **locals())


@app.command()
def simulate(
    output: Output,
    tracer: Tracer = "fdg",
    people: People = 40,
    sessions: Annotated[int, Option(min=1, help="Scans of each person.")] = 1,
    effect: Annotated[
        float | None,
        Option(help="The share of uptake lost (FDG, 0.11) or gained (amyloid, 0.6) in AD."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Another seed gives other people.")] = 0,
    jobs: Jobs = None,
    debug: Debug = False,
) -> None:
    """Make a cohort with known truth."""
    _call("simulate", **locals())


@app.command()
def weights(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Also copy them to this folder.")
    ] = None,
    recipe: Recipe = "default",
    settings: Settings = None,
    debug: Debug = False,
) -> None:
    """Download a recipe's weights, for nodes without internet."""
    _call("weights", **locals())


def _call(command: str, debug: bool, **arguments: Any) -> Any:
    """Run a command and print its summary, or its error without a traceback."""
    given, stop = {k: v for k, v in arguments.items() if v is not None}, signal.SIGINT

    def terminated(*_: object) -> None:
        nonlocal stop
        stop = signal.SIGTERM
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGTERM, terminated)  # as a cluster stops a job
    try:
        with quiet_libraries():
            with importing():
                from petvit.commands.usage import check_usage

                check_usage(command, given)
                function = getattr(petvit, command)
            result = function(**given)
    except KeyboardInterrupt:
        _say("Stopped. Finished work is kept: repeat the command to carry on.", err=True)
        raise typer.Exit(128 + stop) from None
    except Exception as error:
        if debug:
            raise
        during = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        unforeseen = (
            f"{type(error).__name__}: {error} (--debug shows where). petvit did not foresee this, "
            f"so the fault may be its own.{during}"
        )
        _say(f"Error: {error if isinstance(error, PetvitError) else unforeseen}", err=True)
        raise typer.Exit(2) from None
    finally:
        signal.signal(signal.SIGTERM, before)
    _say(str(result))
    return result


def _say(text: str, err: bool = False) -> None:
    """Print without letting control characters in a user's names act on the terminal."""
    typer.echo(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], text), err=err)
