"""Loops of active inference. Group g covers the rows `first[g]` to `first[g + 1]`."""

import math

from pgmvid.kernels.jit import loop
from pgmvid.kernels.types import Booleans, Floats, Integers

#: What `describe_groups` writes, before the mean marginal of each label.
SUMMARIES = (
    *("won", "lost", "surely_won", "surely_lost", "nudged", "resistance"),
    *("entropy", "entropy_of_mean", "own_entropy", "own_marginal", "flipped", "claimed"),
)
_SUMMARY_COUNT = len(SUMMARIES)


@loop
def find_moved(
    values: Floats,
    told: Floats,
    starts: Integers,
    variables: Integers,
    threshold: float,
    moved: Booleans,
) -> float:
    """Mark each variable whose values differ from `told` by over `threshold`, and bring `told` up
    to date for it. Returns the sum of their largest differences."""
    total = 0.0
    for variable in variables:
        change = 0.0
        for entry in range(starts[variable], starts[variable + 1]):
            change = max(change, abs(values[entry] - told[entry]))
        if change > threshold:
            moved[variable], total = True, total + change
            for entry in range(starts[variable], starts[variable + 1]):
                told[entry] = values[entry]
    return total


@loop
def wake_neighbours(
    first: Integers,
    rows: Integers,
    row_starts: Integers,
    scopes: Integers,
    moved: Integers,
    seen: Booleans,
    awake: Booleans,
) -> None:
    """Mark all that share a row with a variable that moved. seen: false for each row."""
    for variable in moved:
        for link in range(first[variable], first[variable + 1]):
            row = rows[link]
            if not seen[row]:
                seen[row] = True
                for entry in range(row_starts[row], row_starts[row + 1]):
                    awake[scopes[entry]] = True


@loop
def describe_groups(
    groups: Integers,
    first: Integers,
    covered: Integers,
    pull: Floats,
    favours: Integers,
    beliefs: Floats,
    weight: Floats,
    worth: Floats,
    claimed: Floats,
    table: Floats,
) -> None:
    """Fill these groups' rows of `table`: the `SUMMARIES`, then each label's mean marginal.

    A variable flips if the pull, added to its log odds, would make the group's own label its
    likeliest. That label is `favours[g]`, or if negative the commonest.
    """
    labels = beliefs.shape[1]
    for group in groups:
        row, total = table[group], 1e-300
        for column in range(len(row)):
            row[column] = 0.0
        means = row[_SUMMARY_COUNT:]
        for cover in range(first[group], first[group + 1]):
            total += weight[covered[cover]]
            for label in range(labels):
                means[label] += weight[covered[cover]] * beliefs[covered[cover], label]
        commonest = 0
        for label in range(labels):
            means[label] /= total
            row[7] -= means[label] * math.log(means[label] + 1e-30)
        for label in range(labels):
            commonest = label if means[label] > means[commonest] else commonest
        own = favours[group] if favours[group] >= 0 else commonest
        for cover in range(first[group], first[group + 1]):
            chances, size = beliefs[covered[cover]], weight[covered[cover]]
            best, share = 0, size / total
            for label in range(labels):
                best = label if chances[label] > chances[best] else best
                if chances[label] > 1e-4:
                    row[6] -= share * chances[label] * math.log(chances[label])
            now, rest = chances[own], max(1.0 - chances[own], 0.0)
            raised = now * math.exp(pull[cover])
            then = raised / (raised + rest + 1e-300)
            if best != own and raised > chances[best]:
                row[0] += size * worth[own]
                row[1] += size * worth[best]
                row[2] += size * worth[own] * then
                row[3] += size * worth[best] * (1 - then)
                row[10] += share
            row[4] += size * worth[own] * abs(then - now)
            row[5] += pull[cover] * rest
            row[8] -= share * (now * math.log(now + 1e-30) + rest * math.log(rest + 1e-30))
            row[11] += share * claimed[covered[cover]]
        row[9] = means[own]


@loop
def pick_independent(
    order: Integers,
    ends: Integers,
    first: Integers,
    covered: Integers,
    most_shared: float,
    taken: Booleans,
    picked: Integers,
) -> int:
    """Fill `picked` with actions, in order, that each share at most `most_shared` of their
    variables with earlier picks. Returns how many. taken: false for each variable."""
    count = 0
    for action in order:
        if count == len(picked):
            break
        shared = size = 0
        for end in range(2):
            for cover in range(first[ends[action, end]], first[ends[action, end] + 1]):
                shared, size = shared + taken[covered[cover]], size + 1
        if shared <= most_shared * size:
            picked[count], count = action, count + 1
            for end in range(2):
                for cover in range(first[ends[action, end]], first[ends[action, end] + 1]):
                    taken[covered[cover]] = True
    return count
