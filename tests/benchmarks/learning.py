"""Learning: python -m tests.benchmarks.learning [tagger|scaling|camvid|counts]

`tagger` and `scaling` take about a minute each, `camvid` five and `counts` ten.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import pgmvid
from tests.benchmarks import photographs
from tests.benchmarks.photographs import confusion_of, mean_iou

# crfsuite's default penalty, c2 = 1, is c2 * |w|**2.
L2 = 2.0


def drawn_text(sentences, tags, words=20_000):
    """Sentences from a hidden Markov model with Zipf's law for words, and a tagger's features:
    the words within two places, three of their endings, and a constant."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.full(tags, 0.5), tags).cumsum(axis=1)
    leanings = rng.dirichlet(np.full(tags, 0.3), 300)[np.arange(words) % 300]
    says = (rng.gamma(3 * leanings + 1e-3).T / np.arange(2, words + 2)).cumsum(axis=1)
    text = []
    for length in rng.integers(5, 45, sentences):
        y = [rng.integers(tags)]
        for draw in rng.random(length - 1):
            y.append(min(np.searchsorted(moves[y[-1]], draw), tags - 1))
        said = np.array([np.searchsorted(says[tag], rng.random() * says[tag, -1]) for tag in y])
        padded = np.pad(said, 2, constant_values=words)
        columns = [padded[at : at + length] for at in range(5)]
        columns += [said % 30, said % 300, said % 3000, 0 * said]
        text.append((np.column_stack(columns) + (words + 1) * np.arange(len(columns)), y))
    seen = np.unique(np.concatenate([features for features, _ in text]))
    examples = []
    for features, y in text:
        starts = np.arange(len(y) + 1) * features.shape[1]
        arrays = np.ones(features.size), np.searchsorted(seen, features).ravel(), starts
        examples.append(({"has": csr_array(arrays, (len(y), len(seen)))}, np.array(y)))
    return "sparse_chain_crf", examples


def drawn_signals(sequences, tags, width=64):
    """Real features of unequal scales, as from a sensor, whose means follow a Markov chain."""
    rng = np.random.default_rng(1)
    means, scales = rng.normal(size=(tags, width)) * 0.2, np.exp(rng.normal(size=width) / 2)
    mixing = np.eye(width) + rng.normal(size=(width, width)) / np.sqrt(width) / 2
    examples = []
    for length in rng.integers(20, 80, sequences):
        y = np.cumsum(rng.integers(1, 4, length) * (rng.random(length) < 0.3)) + rng.integers(tags)
        feature = (means[y % tags] + rng.normal(size=(length, width)) @ mixing) * scales
        examples.append(({"feature": feature}, y % tags))
    return "linear_chain_crf", examples


def crfsuite(examples):
    """With its default stopping rule. Returns the seconds to load, to train, and the loss."""
    import pycrfsuite

    def items(data):
        matrix = csr_array(next(iter(data.values())))
        names, values = list(map(str, matrix.indices.tolist())), matrix.data.tolist()
        spans = zip(matrix.indptr[:-1], matrix.indptr[1:], strict=True)
        return [dict(zip(names[a:b], values[a:b], strict=True)) for a, b in spans]

    given = [(items(data), list(map(str, y))) for data, y in examples]
    trainer = pycrfsuite.Trainer(verbose=False)
    every = {"feature.possible_states": True, "feature.possible_transitions": True}
    trainer.set_params({"c1": 0, "c2": L2 / 2, "feature.minfreq": -1e30, **every})
    began = time.perf_counter()
    for sequence in given:
        trainer.append(*sequence)
    loaded = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(str(Path(folder) / "model"))
    log = trainer.logparser
    return loaded - began, time.perf_counter() - loaded, log.iterations, log.featgen_num_features


def timed_fit(model, examples, **options):
    began = time.perf_counter()
    fitted = pgmvid.fit(model, examples, l2=L2, **options)
    return time.perf_counter() - began, fitted


def tagger():
    """Both stop by their own default rules. pgmvid's time is the whole call, reading included."""
    for title, (model, examples) in {
        "text, 2,000 sentences, 9 tags": drawn_text(2000, 9),
        "text, 600 sentences, 40 tags": drawn_text(600, 40),
        "signals, 400 sequences, 12 tags": drawn_signals(400, 12),
    }.items():
        timed_fit(model, examples[:50], steps=2)
        loading, training, steps, weights = crfsuite(examples)
        seconds, fitted = timed_fit(model, examples)
        pgmvid.set_threads(1)
        alone = timed_fit(model, examples)[0]
        pgmvid.set_threads(None)
        ours = sum(np.size(value) for value in fitted.parameters.values())
        print(
            f"{title}\n  crfsuite: {weights:,} weights, loss {steps[-1]['loss']:.2f} after "
            f"{len(steps)} steps, {training:.2f} s to train, and {loading:.2f} s to load\n"
            f"  pgmvid:   {ours:,} weights, loss {fitted.curve.value.min():.2f} after "
            f"{len(fitted.curve)} steps, {seconds:.2f} s: {training / seconds:.1f}x its training, "
            f"or {training / alone:.1f}x on one thread"
        )


def scaling():
    """The same features for each size, and 30 steps."""
    model, examples = drawn_text(20_000, 9, words=2000)
    timed_fit(model, examples[:50], steps=2)
    for count in (2000, 20_000):
        seconds, _ = timed_fit(model, examples[:count], steps=30, tolerance=0)
        tracemalloc.start()
        timed_fit(model, examples[:count], steps=3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{count:,} sentences: {seconds:.2f} s, {peak / 1e6:.0f} MB")


def camvid(scored="test"):
    """Fits on every eighth frame of `train` and `val`, with `fit_refine`'s defaults."""
    frames = [frame for split in ("train", "val") for frame in photographs.camvid(split, 8)]
    images, probabilities, truths = zip(*frames, strict=True)
    began = time.perf_counter()
    fitted = pgmvid.fit_refine(images, truths, probabilities, void=11)
    print(f"{len(frames)} frames, {len(fitted.curve)} steps, {time.perf_counter() - began:.0f} s")
    counts = 0
    for image, p, truth in photographs.camvid(scored):
        outputs = p, pgmvid.refine(image, p), pgmvid.refine(image, p, **fitted.parameters)
        counts += np.array([confusion_of(truth, q.argmax(axis=-1)) for q in outputs])
    print(f"CamVid {scored}, mean IoU:")
    for title, confusion in zip(("logits", "refine's defaults", "fitted"), counts, strict=True):
        print(f"  {title}: {mean_iou(confusion):.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tagger, scaling, camvid)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
