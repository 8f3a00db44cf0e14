"""The command that trains a video pipeline."""

import time
from typing import Any

import click

from pgmvid.cli.options import EXISTING_FILE
from pgmvid.video.settings import DEFAULT_MODEL, LEARNERS


@click.command()
@click.argument("dataset", type=EXISTING_FILE)
@click.option("--out", required=True, metavar="PIPELINE", help="The file to write.")
@click.option(
    "--from-pixels",
    is_flag=True,
    help="Learn evidence and detectors from the frames. No logits or detections are needed.",
)
@click.option("--split", metavar="NAME", help="The split to learn from. Default: train.")
@click.option(
    "--validation", metavar="NAME", help="A split that helps to choose weights. Default: val."
)
@click.option("--model", help=f"A shipped model, or a model file. Default: {DEFAULT_MODEL}.")
@click.option(
    "--weights", type=EXISTING_FILE, help="A pipeline whose model and weights to take unchanged."
)
@click.option(
    "--learner",
    type=click.Choice(LEARNERS),
    default=LEARNERS[0],
    show_default=True,
    help="What learns the supervoxels' evidence.",
)
@click.option(
    "--score",
    type=click.Choice(["mean_iou", "class_accuracy", "pixel_accuracy"]),
    default="mean_iou",
    show_default=True,
    help="What the weights maximise.",
)
@click.option(
    "--effort", default=1.0, show_default=True, help="Scales the steps of learning, and the time."
)
@click.option("--seed", default=0, show_default=True, help="The seed of all random choices.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.")
def train(dataset: str, out: str, **options: Any) -> None:
    """Train a pipeline for 'pgmvid segment --pipeline' on labelled frames.

    DATASET is a data set file. Only its training and validation splits are read.
    """
    from pgmvid import video

    started = time.perf_counter()
    pipeline = video.train(dataset, out, **options)
    if pipeline.scores:
        click.echo(f"{options['score']} of the draft, on the frames that chose its weights:")
    for title, value in pipeline.scores:
        click.echo(f"  {title:30}{100 * value:5.1f}")
    click.echo(f"Trained in {time.perf_counter() - started:.0f} s. The pipeline is in {out}.")
