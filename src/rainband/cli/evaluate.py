"""`rainband evaluate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainband.cli.posts_options import PostsOptions, posts_options
from rainband.cli.terminal import ExitStatus
from rainband.core.errors import UsageError

if TYPE_CHECKING:
    from rainband.apps.stories.evaluation import Evaluation


@click.command()
@click.argument("labelled")
@click.option(
    "--label-column",
    default="story",
    metavar="NAME",
    help="The column of true stories, empty for background posts.  [default: story]",
)
@click.option("--plot", type=Path, metavar="FILE.svg", help="Also save the DET curve.")
@click.option("--json", "as_json", is_flag=True, help="Print only the scores, as JSON.")
@posts_options
def evaluate(labelled: str, plot: Path | None, as_json: bool, **options: Any) -> ExitStatus:
    """Score the detector on labelled posts, and draw its DET curve."""
    from rainband.apps.stories import Verdict, det_plot, evaluation
    from rainband.cli.detection import Detection
    from rainband.connectors.files.output import refuse_to_overwrite
    from rainband.connectors.posts import Event, Post, PostReader

    chosen = PostsOptions(options)
    reader = PostReader(labelled, options=chosen.reading())
    if plot:
        refuse_to_overwrite(plot, reader.sources)
        if plot.suffix.lower() != ".svg" or not plot.parent.is_dir():
            raise UsageError("Give --plot a name that ends in .svg, in a folder that exists.")

    labels: dict[str, str] = {}
    verdicts: list[Verdict] = []

    def noting_labels() -> Iterator[list[Event]]:
        for block in reader.blocks():
            for post in block:
                if isinstance(post, Post) and post.label is not None:
                    labels.setdefault(post.id, post.label)
            yield block

    def keep_labelled(batch: list[Verdict]) -> None:
        verdicts.extend(verdict for verdict in batch if verdict.id in labels)

    detection = Detection(reader, noting_labels())
    detection.run(chosen.detector(), keep_labelled)
    if detection.damage:
        raise detection.damage
    if detection.stopped:
        return ExitStatus.INTERRUPTED
    scores = evaluation.evaluate(verdicts, labels)
    print(
        _as_json(scores) if as_json else f"{_as_text(scores)}\n\n{det_plot.as_text(scores.curve)}"
    )
    if plot:
        plot.write_text(det_plot.as_svg(scores.curve), encoding="utf-8")
    return ExitStatus.OK


def _as_json(scores: "Evaluation") -> str:
    return json.dumps({name: round(getattr(scores, name), 3) for name in ("c_min", "cost", "f1")})


def _as_text(scores: "Evaluation") -> str:
    threshold = scores.curve.thresholds[scores.curve.costs.argmin()]
    best = f"from novelty {threshold:.3f} up" if threshold <= 1 else "by flagging nothing"
    return (
        f"{scores.posts:,} labelled posts in {scores.stories:,} stories\n"
        f"C_min     {scores.c_min:.3f}  the least detection cost, {best} (X below)\n"
        f"Cost      {scores.cost:.3f}  of the first flag; flagging nothing costs 1\n"
        f"Story F1  {scores.f1:.3f}"
    )
