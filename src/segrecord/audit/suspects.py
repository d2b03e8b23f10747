"""Ranking images by how likely their labels are to be wrong, and saying why.

A model disagrees with the labels of nearly every image, so this is a heuristic:

1. A disagreement weighs more the larger it is, and the rarer it is among the image's peers. Those are the
   other images of its part, since a model errs far less on what it was trained on.
2. An image's weight is the root of their sum of squares, so one gross disagreement beats many slight ones.
3. Its score is that weight over what is usual among its peers. Labels that fit better mirrored add to it.

It misses a fault among classes that the model confuses anyway, and one that it has learned by heart.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping

import numpy as np

from segrecord.audit.comparison import UNLABELLED, Clue, Evidence, class_names
from segrecord.audit.dataset import Dataset
from segrecord.audit.survey import Finding
from segrecord.core.labels import LabelSpace, is_background

_FEWEST_PEERS = 20  # The images of a smaller part are held to those of all parts.
_USUAL = 85  # the percentile of the peers' weights that gets a score of about 1
_MIRROR_GAIN, _MIRROR_SCORE = 0.05, 15  # the least gain in fit that counts, and the score for a gain of 1
_FULL_SAY = 0.02  # the share of an image from which a class has its full say in what is usual

_ANOTHER = "another image's labels"
_SWAPPED = "the model finds {} and {}, each where the other is labelled"

_Weights = list[tuple[float, Clue]]


def suspects(evidence: Mapping[int, Evidence], dataset: Dataset) -> list[Finding]:
    """Every image that disagrees with its prediction, the likeliest wrong label first."""
    kind = _Objects if dataset.labels.task.has_objects else _Pixels
    findings = []
    for rows in dataset.by_part(evidence):
        peers = rows if len(rows) >= _FEWEST_PEERS else list(evidence)
        habits = kind((evidence[row].clues for row in peers), dataset.labels)
        weights = {row: habits.weights(evidence[row].clues) for row in peers}
        totals = {row: math.hypot(*(weight for weight, _ in own)) for row, own in weights.items()}
        usual = float(np.percentile(list(totals.values()), _USUAL)) + kind.SLIGHT
        for row in filter(totals.get, rows):
            score, (_, fit, mirrored) = totals[row] / usual, evidence[row]
            why = habits.reason(max(weights[row])[1], evidence[row].clues)
            if mirrored - fit > _MIRROR_GAIN:
                score += _MIRROR_SCORE * (mirrored - fit)
            if 1 - mirrored < (1 - fit) * 2 / 3:
                why = "mirrored labels", f"the labels fit to {fit:.1%}, and mirrored to {mirrored:.1%}"
            findings.append(Finding(row, *why, round(score, 4)))
    return sorted(findings, key=lambda finding: (-finding.score, finding.row))


class _Pixels:
    """How a model usually confuses the classes of label maps."""

    SLIGHT = 0.1  # a weight that is hardly worth a look

    def __init__(self, images: Iterable[list[Clue]], labels: LabelSpace) -> None:
        self._names = class_names(labels)
        # By the true class and by the predicted one: the images' votes for each pair, and for any.
        self._votes: list[dict[tuple[int, int], float]] = [collections.defaultdict(float) for _ in range(2)]
        self._all: list[dict[int, float]] = [collections.defaultdict(float) for _ in range(2)]
        for clues in images:
            for side in (0, 1):
                areas = _areas(clues, side)
                for clue in clues:
                    vote = clue.amount * min(_FULL_SAY / areas[clue[:2][side]], 1)
                    self._votes[side][clue[:2]] += vote
                    self._all[side][clue[:2][side]] += vote

    def weights(self, clues: list[Clue]) -> _Weights:
        """For each confusion: the side of its area, by its share of each class, by its surprise in nats."""
        areas, weights = [_areas(clues, side) for side in (0, 1)], []
        for clue in clues:
            is_nothing = clue.true == UNLABELLED and is_background(self._names[clue.predicted])
            if clue.true == clue.predicted or is_nothing:
                continue
            surprise = 0.0
            for side in (1,) if clue.true == UNLABELLED else (0, 1):
                area = areas[side][clue[:2][side]]
                share, say = clue.amount / area, min(area, _FULL_SAY)
                others = self._votes[side][clue[:2]] - share * say, self._all[side][clue[:2][side]] - say
                surprise -= share * math.log((others[0] + 1e-4) / (others[1] + 1e-2))
            weights.append((math.sqrt(clue.amount) * max(surprise, 1e-3), clue))
        return weights

    def reason(self, worst: Clue, clues: list[Clue]) -> tuple[str, str]:
        amounts = collections.Counter({clue[:2]: clue.amount for clue in clues})
        labelled, predicted = _areas(clues, 0), _areas(clues, 1)
        true, guess, amount = worst
        name, found = f"'{self._names[true]}'", f"'{self._names[guess]}'"
        share = f"{amount:.1%} of the image"
        if true == UNLABELLED:
            return "missing label", f"the model finds {found} on {share}, which is ignored"
        wrong = sum(area for (one, other), area in amounts.items() if UNLABELLED != one != other)
        is_mutual = all(
            amounts[one, other] > min(labelled.get(one, 1), predicted.get(other, 1)) / 2
            for one, other in ((true, guess), (guess, true))
        )
        if is_mutual and amount + amounts[guess, true] > wrong / 2:
            return "swapped classes", _SWAPPED.format(name, found)
        large = [label for label, area in labelled.items() if label != UNLABELLED and area > _FULL_SAY]
        doubted = [label for label in large if amounts[label, label] < labelled[label] * 2 / 3]
        if len(doubted) >= max(len(large) / 2, 2) and amount < wrong * 2 / 3:
            return (
                _ANOTHER,
                f"the model disagrees with much of {len(doubted)} of the {len(large)} large classes",
            )
        reason = f"the model finds {found} on {share} that is labelled {name}"
        if is_background(self._names[guess]):
            return "extra label", reason
        is_missing = is_background(self._names[true]) or guess not in labelled
        return "missing label" if is_missing else "wrong class", reason


def _areas(clues: list[Clue], side: int) -> dict[int, float]:
    """The share of the image that each class has in the labels (side 0) or in the prediction (side 1)."""
    areas: dict[int, float] = {}
    for clue in clues:
        label = clue.predicted if side else clue.true
        areas[label] = areas.get(label, 0) + clue.amount
    return areas


class _Objects:
    """How surely a model usually finds a class's objects, and how often it finds an unlabelled one."""

    SLIGHT = 1.0

    def __init__(self, images: Iterable[list[Clue]], labels: LabelSpace) -> None:
        self._names = labels.names
        self._objects: collections.Counter[int] = collections.Counter()
        self._doubt: dict[int, float] = collections.defaultdict(float)  # summed over a class's objects
        self._alarms: dict[int, float] = collections.defaultdict(float)  # the scores of its false alarms
        for clues in images:
            for true, predicted, amount in clues:
                if true == predicted:
                    self._objects[true] += 1
                    self._doubt[true] += 1 - amount
                else:
                    self._alarms[predicted] += amount

    def weights(self, clues: list[Clue]) -> _Weights:
        weights = []
        for clue in clues:
            label = clue.predicted
            if clue.true == label:
                strength = 1 - clue.amount
                rate = (self._doubt[label] - strength + 1) / (self._objects[label] + 1)
            else:
                strength = clue.amount
                rate = (self._alarms[label] - strength + 1) / (self._objects[label] + self._alarms[label] + 1)
            if strength > 0.2:
                weights.append((strength**2 * -math.log(rate), clue))
        return weights

    def reason(self, worst: Clue, clues: list[Clue]) -> tuple[str, str]:
        supports = [clue.amount for clue in clues if clue.true == clue.predicted]
        wrong = {clue[:2]: clue.amount for clue in clues if clue.true not in (0, clue.predicted)}
        if swapped := [pair for pair in wrong if pair[::-1] in wrong]:
            one, other = (self._names[label] for label in max(swapped, key=wrong.__getitem__))
            return "swapped classes", _SWAPPED.format(f"'{one}'", f"'{other}'")
        borne_out = sum(support > 0.3 for support in supports)
        if (
            len(supports) >= 3
            and borne_out + len(wrong) < len(supports) / 2
            and any(not clue.true for clue in clues)
        ):
            return (
                _ANOTHER,
                f"the model finds {borne_out} of the {len(supports)} labelled objects, and others elsewhere",
            )
        true, guess, amount = worst
        if true == guess:
            rivals = [(score, pair[1]) for pair, score in wrong.items() if pair[0] == true]
            if not rivals:
                return "extra label", f"the model finds no '{self._names[true]}' where one is labelled"
            amount, guess = max(rivals)
        found = f"the model finds '{self._names[guess]}' (score {amount:.2f})"
        if true:
            return "wrong class", f"{found} where '{self._names[true]}' is labelled"
        return "missing label", f"{found} where nothing is labelled"
