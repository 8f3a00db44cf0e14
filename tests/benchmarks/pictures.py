"""Each shipped model on a 480x360 CamVid frame, or on data of that size."""

import itertools

import numpy as np
from scipy import ndimage

import pgmvid
from tests.benchmarks import photographs
from tests.benchmarks.higher_order import superpixels
from tests.library import blocks_of
from tests.scenes import random_scene


def _silhouettes(rng):
    """A 56^3 volume with thin parts, seen along each axis."""
    solid = ndimage.gaussian_filter(rng.normal(size=(56, 56, 56)), 2) > 0.08
    cells = np.arange(solid.size).reshape(solid.shape)
    rays = np.vstack([np.moveaxis(cells, axis, -1).reshape(-1, 56) for axis in range(3)])
    cost = np.stack([0 * cells, 0.5 - solid + rng.normal(size=solid.shape)], axis=-1)
    crosses = np.column_stack([np.repeat(np.arange(len(rays)), 56), rays.ravel()])
    return {"cost": cost, "crosses": crosses, "inside": solid.ravel()[rays].any(axis=1)}


def _boundaries(picture):
    """Edges grouped by the change of colour across them."""
    cells = np.arange(picture[..., 0].size).reshape(picture.shape[:2])
    pairs = np.vstack([np.column_stack([g[:-1].ravel(), g[1:].ravel()]) for g in (cells, cells.T)])
    change = np.abs(np.diff(picture.reshape(-1, 3).astype(float)[pairs], axis=1)).sum(axis=(1, 2))
    groups = np.digitize(change, [4, 8, 16, 32, 64])
    return {"edges": np.column_stack([groups, pairs]), "strength": 2 * np.exp(-change / 40)}


def picture_graphs(names=()):
    rng = np.random.default_rng(0)
    picture, p, _ = next(photographs.camvid("val"))
    cost, pixels = -np.log(p.astype(float)), picture[..., 0].size
    two = -np.log(np.stack([1 - p[..., 1], p[..., 1]], axis=-1).clip(1e-6), dtype=float)
    members, size = superpixels(picture, 540), int(0.8 * (p.argmax(axis=-1) == 1).sum())
    segments = members[:, 0].max() + 1
    grey = picture.mean(axis=-1, keepdims=True) / 32 + rng.normal(size=(*p.shape[:2], 1))
    levels = (grey - np.arange(8)) ** 2 / 2
    scene = random_scene(rng, 20_000, 200, 11, 300) | {
        "position": rng.uniform(0, 100, (20_000, 3)),
        "colour": rng.uniform(0, 20, (20_000, 3)),
    }
    every = {
        "cost": cost,
        "class_probability": p,
        "colour": picture,
        "members": members,
        "parts": blocks_of((1, segments), 40),
        "rivals": list(itertools.combinations(range(11), 2)),
        "share": np.roll(p.mean(axis=(0, 1)), 1) / 5 + p.mean(axis=(0, 1)) * 4 / 5,
        "field": rng.normal(size=p.shape[:2]),
        "seen": rng.integers(2, size=pixels),
        "feature": rng.normal(size=(pixels, 5)),
    }
    envelope = {
        "slope": ndimage.gaussian_filter(rng.normal(size=(3, *cost.shape)), (0, 9, 9, 0)) * 30
    }
    stripes = np.indices((3, 3)).reshape(2, 1, 3, 3) > np.arange(2)[:, None, None]
    own = {
        "label_costs": {"price": 300},
        "co_occurrence": {"price": 100},
        "count_cost": {"price": 20 * np.abs(np.arange(pixels + 1) - size) ** 0.7},
        "exact_count": {"count": size},
        "size_prior": {"size": size, "power": 2, "weight": 1e-3},
        "higher_order": {"size": size, "size_weight": 0.5},
        "lower_envelope": envelope,
        "upper_envelope": envelope,
        "cooperative_cut": _boundaries(picture) | {"cost": two, "threshold": 100},
        "silhouettes": _silhouettes(rng),
        "patch_patterns": {
            "cost": two,
            "pattern": [*stripes.reshape(4, 3, 3), np.zeros((3, 3)), np.ones((3, 3))],
        },
        "linear_chain_crf": {
            "weight": rng.normal(size=(5, 9)),
            "transition": rng.normal(size=(9, 9)),
        },
        **{name: {"cost": levels} for name in ("truncated_linear", "truncated_quadratic")},
        **{name: {"cost": levels} for name in ("field_of_experts", "second_order")},
        **dict.fromkeys(("object_crf", "object_layer", "visible_objects"), scene),
    }
    plain = "potts ising contrast_potts associative pn_potts robust_pn multiscale"
    plain += " marginal_statistics dense_crf hidden_markov sudoku bayesian_network"
    for name in names or sorted([*own, *plain.split()]):
        model, given = pgmvid.load_model(name), every | own.get(name, {})
        known = {*model.data_names, *(own.get(name, {}).keys() - scene.keys())}
        yield name, model.compile(**{key: given[key] for key in known & given.keys()})
