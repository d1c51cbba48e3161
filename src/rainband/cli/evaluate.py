"""`rainband evaluate`: scores the story detector against labelled posts."""

import json
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.detector_options import DetectorOptions, detector_options
from rainband.cli.options import check_output
from rainband.cli.terminal import ExitStatus, print_stderr
from rainband.core.errors import UsageError
from rainband.core.terminal import count_of
from rainband.fs import Location, locate

if TYPE_CHECKING:
    from rainband.apps.stories.evaluation import Evaluation


@click.command()
@click.argument("labelled")
@click.option(
    "--label-column",
    default="story",
    metavar="NAME",
    help="Column that holds the true story, and is empty for background posts.  [default: story]",
)
@click.option(
    "--plot", type=locate, metavar="FILE.svg", help="Also save the DET curve as an image."
)
@click.option("--json", "as_json", is_flag=True, help="Print only the scores, as JSON.")
@detector_options
def evaluate(labelled: str, plot: Location | None, as_json: bool, **options: Any) -> ExitStatus:
    """Score the story detector on labelled posts.

    LABELLED is a file of posts with a column that names each post's true story. The command prints
    the detection cost, the story F1 and the detection error trade-off (DET) curve.
    """
    from rainband.apps.stories import StoryDetector, evaluation
    from rainband.cli.stories_runner import describe_input_problems
    from rainband.connectors.files.sinks.atomic import write_atomically
    from rainband.connectors.posts import PostReader

    detector_args = DetectorOptions(options)
    reader = PostReader(labelled, options=detector_args.read_options())
    if plot:
        if plot.suffix.lower() != ".svg":
            raise UsageError("--plot needs a file name that ends in .svg.")
        check_output(plot, reader.sources)
    detector = StoryDetector(**vars(detector_args.settings()), threads=detector_args.threads)
    verdicts, labels = evaluation.run_labelled(detector, reader)
    problems = describe_input_problems(reader.bad_records, detector.repeats, reader.unusable_times)
    print_stderr(f"{count_of(detector.posts, 'post')}{problems}.")
    scores = evaluation.evaluate(verdicts, labels)
    print(
        _as_json(scores)
        if as_json
        else f"{_as_text(scores)}\n\n{evaluation.det_plot_text(scores.curve)}"
    )
    if plot:
        write_atomically(plot, evaluation.det_plot_svg(scores.curve).encode())
    return ExitStatus.OK


def _as_json(scores: "Evaluation") -> str:
    return json.dumps({name: round(getattr(scores, name), 3) for name in ("c_min", "cost", "f1")})


def _as_text(scores: "Evaluation") -> str:
    threshold = scores.curve.thresholds[scores.curve.costs.argmin()]
    best = f"at novelty threshold {threshold:.3f}" if threshold <= 1 else "by flagging nothing"
    return (
        f"{scores.posts:,} labelled posts in {scores.stories:,} stories\n"
        f"C_min     {scores.c_min:.3f}  minimum detection cost, {best} (X below)\n"
        f"Cost      {scores.cost:.3f}  cost of the 'first' flag; flagging nothing costs 1\n"
        f"Story F1  {scores.f1:.3f}"
    )
