"""Which moves to make, and when to stop."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count, product

import numpy as np

from pgmvid.graph.variables import Family
from pgmvid.inference.cuts import qpbo
from pgmvid.inference.cuts.cutter import Cutter, chosen
from pgmvid.inference.minimum import closes
from pgmvid.kernels.cuts.quadratic import Move
from pgmvid.kernels.types import Integers

MOVES = ("auto", "expansion", "swap")
_MOST_LABELS_SWAPPED = 32
_MOST_EDGES_COMPLETED = 2**16
# Switches are searched where there are few, with at most this many cuts, of this many edges in all.
_MOST_SWITCHES, _MOST_SETTINGS, _SWITCH_CUTS, _SWITCH_EDGES = 64, 256, 600, 2**27
# While a constraint is broken the energy is infinite, and shows no progress.
_MOST_BLIND_CYCLES = 3


@dataclass(frozen=True)
class Plan:
    """cycles: the most passes over the labels. proposals: labellings to fuse with the present one.
    is_thorough: go on past the basic moves, where those are not exact."""

    moves: str = "auto"
    cycles: float = math.inf
    proposals: Sequence[Integers] = ()
    is_thorough: bool = True


@dataclass
class Descent:
    """One run. bound: on the least energy; infinity says that the labels reach it. steps: the
    energy after each cycle, and the share of the variables that it changed."""

    cutter: Cutter
    labels: Integers
    plan: Plan = Plan()
    bound: float | None = None
    steps: list[tuple[float, float]] = field(default_factory=list)
    _energy: float | None = None

    @property
    def energy(self) -> float:
        if self._energy is None:
            self._energy = self.cutter.energy(self.labels)
        return self._energy

    @property
    def is_proven(self) -> bool:
        return self.bound == math.inf or (
            self.bound is not None and closes(self.energy, self.bound)
        )

    @property
    def is_cut_short(self) -> bool:
        return self.cutter.deadline.passed or len(self.steps) >= self.plan.cycles

    @property
    def _is_over(self) -> bool:
        return self.is_proven or self.is_cut_short

    def run(self) -> "Descent":
        whole = whole_move(self.cutter, self.labels)
        if whole and self.plan.cycles:
            self.cutter.ledger.used["minimum cut"] = None
            self._try(whole, "whole", is_whole=True)
        if self.is_proven:
            return self
        if self.plan.proposals:
            self.cutter.ledger.used["fusion"] = None
            self._cycle((Move(self.labels, p, self.labels), "fusion") for p in self.plan.proposals)
        self._settle(whole)
        while self.plan.is_thorough and self._escape(whole):
            self._settle(whole)
        return self

    def offer(self, labels: Integers) -> bool:
        """Take these labels if they are better."""
        energy = self.cutter.energy(labels)
        if is_better := not closes(self.energy, energy) and energy < math.inf:
            self.labels, self._energy = labels, energy
        return is_better

    def _raise_bound(self, bound: float | None) -> None:
        if bound is not None:
            self.bound = bound if self.bound is None else max(bound, self.bound)

    def _try(
        self, move: Move, key: Hashable, complete: bool = False, is_whole: bool = False
    ) -> bool:
        cut = self.cutter.cut(move, key, complete)
        self._raise_bound(cut.bound if is_whole else None)
        if np.array_equal(cut.labels, self.labels):
            return False
        if cut.is_descent or (self.energy == math.inf and not self.cutter.deadline.passed):
            self.labels, self._energy = cut.labels, None
            return True
        return self.offer(cut.labels)

    def _cycle(self, moves: Iterable[tuple[Move, Hashable]], complete: bool = False) -> bool:
        """Returns whether the energy fell."""
        if self._is_over:
            return False
        before, energy = self.labels, self.energy
        for move, key in moves:
            self._try(move, key, complete, is_whole=key == "whole")
            if self.cutter.deadline.passed:
                break
        if self.energy > energy:
            self.labels, self._energy = before, energy
        changed = np.count_nonzero(before != self.labels) / max(len(before), 1)
        self.steps.append((self.energy, changed))
        if self.energy == math.inf:
            return bool(changed) and len(self.steps) < _MOST_BLIND_CYCLES
        return not closes(energy, self.energy)

    def _settle(self, whole: Move | None, complete: bool = False) -> bool:
        """Make the basic moves until none helps. Returns whether any did."""
        fell = False
        if whole and not (self.cutter.ledger.inexact and not complete):
            while self._cycle([(whole._replace(now=self.labels), "whole")], complete):
                fell = True
        elif self.plan.moves == "swap" and not whole:
            while self._cycle(self._swaps(), complete):
                fell = True
        else:
            for moves in self._expansions():
                fell |= (has_fallen := self._cycle(moves, complete))
                if self._is_over or not (has_fallen or self._owed):
                    break
        return fell

    _owed = 0

    def _expansions(self) -> Iterator[Iterator[tuple[Move, Hashable]]]:
        """Cycles. Families with the same labels expand together, and the rest in changing
        company."""
        groups = _by_labels(self.cutter)
        widest, others = groups[0][0].width, [group[0].width for group in groups[1:]]
        company = math.prod(others)
        patience = min(widest * company, 2 * max(widest, *others, min(company, 64)))
        self.cutter.ledger.used["expansion"], self._owed = None, patience

        def cycle(number: int) -> Iterator[tuple[Move, Hashable]]:
            for place, label in enumerate(_spread_out(widest)):
                if not self._owed:
                    return
                turn, proposal = number + place, np.empty_like(self.labels)
                offered = [label, *np.unravel_index(turn % company, others)] if others else [label]
                for group, its_label in zip(groups, offered, strict=True):
                    for family in group:
                        proposal[family.span] = its_label
                before, energy = self.labels, self._energy
                yield Move(before, proposal, before), label
                is_idle = self.labels is before or (
                    energy == math.inf and number >= _MOST_BLIND_CYCLES
                )
                self._owed = self._owed - 1 if is_idle else patience - (patience == widest)

        for number in count():
            energy = self.energy
            yield cycle(number)
            if company == 1 and closes(energy, self.energy):
                return

    def _swaps(self) -> Iterator[tuple[Move, Hashable]]:
        self.cutter.ledger.used["swap"] = None
        for group in _by_labels(self.cutter):
            is_member = np.zeros(len(self.labels), bool)
            for family in group:
                is_member[family.span] = True
            for pair in combinations(range(group[0].width), 2):
                now = self.labels
                if (is_free := is_member & ((now == pair[0]) | (now == pair[1]))).any():
                    first, second = (np.where(is_free, np.int32(label), now) for label in pair)
                    yield Move(first, second, now), "swap"

    def _escape(self, whole: Move | None) -> bool:
        """Try the dearer moves that this graph has a use for, until one helps."""
        ledger = self.cutter.ledger
        if self._is_over:
            return False
        is_repulsive = "QPBO" in ledger.used
        if not whole and is_repulsive and self.plan.moves == "auto":
            is_worth_it = self.cutter.layout.widest <= _MOST_LABELS_SWAPPED
            if is_worth_it and self._cycle(self._swaps()):
                return True
        if ledger.inexact and self._search_switches(whole):
            return True
        if ledger.size[1] > _MOST_EDGES_COMPLETED:
            return False
        if ledger.inexact and self._settle(whole, complete=True):
            return True
        return bool(whole and "QPBO" in ledger.used and not self._is_over and self._branch(whole))

    def _branch(self, whole: Move) -> bool:
        move = self.cutter.allowed(whole._replace(now=self.labels))
        energy, is_exact, _ = self.cutter.draft(move, complete=True)
        on, is_done = qpbo.branch(
            qpbo.merged(energy), len(move.now), self.energy, self.cutter.deadline
        )
        fell = on is not None and self.offer(chosen(move, on))
        self._raise_bound(math.inf if is_done and is_exact else None)
        return fell

    def _search_switches(self, whole: Move | None) -> bool:
        """Hold rows to other branches than their present ones, and see where the cuts then lead
        (Kohli, Osokin and Jegelka, 2013). With few switches on two labels, try every setting."""
        cutter, ledger = self.cutter, self.cutter.ledger
        counts = {
            k: cutter.forms[k].branches() for k in sorted(ledger.inexact) if k < len(cutter.forms)
        }
        counts = {k: c for k, c in counts.items() if 0 < len(c) <= _MOST_SWITCHES}
        if not counts:
            return False
        sizes, ends = (
            np.concatenate(list(counts.values())),
            np.cumsum(list(map(len, counts.values()))),
        )
        most_cuts = ledger.cuts + min(_SWITCH_CUTS, _SWITCH_EDGES // max(ledger.size[1], 1))
        ledger.used["a search over switches"] = None

        def held(setting: Integers) -> Descent:
            forms = list(cutter.forms)
            for k, own in zip(counts, np.split(setting, ends[:-1]), strict=True):
                forms[k] = forms[k].hold(own)
            plan = replace(self.plan, cycles=1, proposals=(), is_thorough=False)
            return Descent(cutter.with_forms(forms), self.labels, plan).run()

        fell, bound = False, math.inf
        settings = math.prod(sizes.tolist())
        if whole and settings <= min(_MOST_SETTINGS, most_cuts - ledger.cuts):
            for setting in np.array(list(product(*map(range, sizes)))):
                fell |= self.offer((trial := held(setting)).labels)
                bound = min(bound, trial.least)
                if self._is_over:
                    return fell
            if bound > -math.inf and all(cutter.forms[k].has_all_branches for k in counts):
                self._raise_bound(bound)
            return fell
        together = [np.minimum(branch, sizes - 1) for branch in (0, sizes.max())]
        alone = (
            np.where(np.arange(len(sizes)) == row, branch, -1)
            for row, size in enumerate(sizes)
            for branch in range(size)
        )
        for setting in (*together, *alone):
            if self._is_over or ledger.cuts >= most_cuts:
                break
            present = np.concatenate([cutter.forms[k].branches_at(self.labels) for k in counts])
            if ((setting >= 0) & (setting != present)).any():
                fell |= self.offer(held(setting).labels)
        return fell

    @property
    def least(self) -> float:
        """The bound as a number."""
        return self.energy if self.is_proven else -math.inf if self.bound is None else self.bound


def whole_move(cutter: Cutter, now: Integers) -> Move | None:
    """The move that reaches every labelling, if no variable has more than two labels left."""
    first, second = np.zeros_like(now), np.empty_like(now)
    for family in cutter.layout.families.values():
        if family.width <= 2:
            second[family.span] = family.width - 1
            continue
        if family.count and not cutter.rules_out:
            return None
        is_allowed = family.rows_of(cutter.costs) < math.inf
        if is_allowed.sum(axis=1).max(initial=0) > 2:
            return None
        first[family.span] = is_allowed.argmax(axis=1)
        second[family.span] = family.width - 1 - is_allowed[:, ::-1].argmax(axis=1)
    return Move(first, second, now)


def _by_labels(cutter: Cutter) -> list[list[Family]]:
    """The families that share each set of labels, the largest set first."""
    groups: dict[Hashable, list[Family]] = {}
    for family in sorted(cutter.layout.families.values(), key=lambda family: -family.width):
        if family.count:
            groups.setdefault(tuple(family.labels.members), []).append(family)
    return list(groups.values())


def _spread_out(labels: int) -> list[int]:
    """Far-apart labels first, so that ordered ones settle from coarse to fine."""
    return sorted(range(labels), key=lambda label: f"{label:b}".zfill(labels.bit_length())[::-1])
