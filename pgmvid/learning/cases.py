"""Bind examples to a model, with the sets that its parameters run over agreed among them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pgmvid.compiler.arrays import as_array
from pgmvid.compiler.program import Program
from pgmvid.errors import DataError
from pgmvid.graph.variables import FREE
from pgmvid.kernels.types import Array
from pgmvid.language.resolved import Domain
from pgmvid.language.resolver import ResolvedModel
from pgmvid.learning.examples import Case, Example, labels_by_name, naming


def shared_inputs(model: ResolvedModel, start: Mapping[str, Any]) -> dict[str, Any]:
    """Starting values, and written tables, as arrays that all examples can share."""
    shared = {
        name: array.default
        for name in model.parameters
        if isinstance((array := model.arrays[name]).default, list)
        and np.ndim(array.default) >= len(array.axes or ())
    }
    shared |= start
    for name, given in shared.items():
        if not isinstance(given, Mapping):
            shared[name] = np.array(as_array(name, given))
            shared[name].flags.writeable = False
    return shared


def settled_sets(
    model: ResolvedModel, examples: Sequence[Example], shared: Mapping[str, Any], void: Any
) -> dict[str, Any]:
    """The members of sets such as tags or words, of which each example shows only a few."""
    axes = [axis for name in model.parameters for axis in model.arrays[name].axes or ()]
    settled: dict[str, Any] = {}
    for domain in dict.fromkeys([*axes, *(v.labels for v in model.variables.values())]):
        is_open = domain.name in model.sets and domain.members is None and not domain.grid
        if not is_open or _is_sized(model, domain, {**shared, **examples[0].data}):
            continue
        seen = [np.empty(0, np.uint8)]
        for example in examples:
            with naming(example.name):
                seen += [found for found in _members(model, domain, example, void) if found.size]
        if all(found.dtype.kind in "biuf" for found in seen):
            members = np.concatenate(seen)
            if len(members) and np.isfinite(members.max()):
                settled[domain.name] = max(int(members.max()) + 1, 1)
        else:
            names = {member for found in seen for member in found.tolist()}
            is_counted = all(isinstance(member, int) for member in names)
            settled[domain.name] = max(names) + 1 if is_counted else sorted(map(str, names))
    return settled


def _is_sized(model: ResolvedModel, domain: Domain, inputs: Mapping[str, Any]) -> bool:
    def is_matrix(given: Any) -> bool:
        return hasattr(given, "tocoo") or getattr(given, "dtype", None) == np.bool_

    arrays = [inputs.get(n) for n, array in model.arrays.items() if domain in (array.axes or ())]
    relations = [inputs.get(n) for n, found in model.relations.items() if domain in found.columns]
    return (
        domain.name in inputs
        or any(isinstance(given, list | tuple) or getattr(given, "ndim", 0) for given in arrays)
        or any(map(is_matrix, relations))
    )


def _members(model: ResolvedModel, domain: Domain, example: Example, void: Any) -> Iterator[Array]:
    for name, given in example.data.items():
        if name in model.arrays and model.arrays[name].values == domain:
            yield as_array(name, given, of_members=True).ravel()
        elif name in model.relations and domain in (columns := model.relations[name].columns):
            tuples = as_array(name, given, of_members=True)
            if tuples.shape[1:] == (len(columns),):
                yield from (tuples[:, at] for at, column in enumerate(columns) if column == domain)
    if names := [name for name, variable in model.variables.items() if variable.labels == domain]:
        labels = labels_by_name(model, example.labels, void)
        for name in labels.keys() & names:
            given = as_array(name, np.ma.getdata(labels[name]), of_members=True)
            yield given[~np.ma.getmaskarray(labels[name])]


def bind_case(
    model: ResolvedModel, example: Example, shared: Mapping[str, Any], void: Any, labelled: bool
) -> Case:
    """labelled: read its labels. A score function of the user's takes them in any form."""
    with naming(example.name):
        program = Program(model, {**shared, **example.data})
        if not labelled:
            return Case(example, program, np.full(program.layout.count, FREE, np.int32))
        given = labels_by_name(model, example.labels, void)
        try:
            return Case(example, program, program.layout.read(given, "labels"))
        except DataError as error:
            advice = " If it marks what is not labelled, name it as void." * (
                "not in" in str(error)
            )
            raise DataError(f"{error}{advice}") from None
