"""Classifiers that are stored as JSON. scikit-learn fits them, and the stored form is the one validated.

A choice is the index of a recogniser. Axes: N chunks, F features.
"""

from functools import cached_property
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, model_validator

from fl_app.routing.features import FEATURE_COUNT

ClassifierKind = Literal["decision tree", "random forest", "nearest neighbours"]
CLASSIFIER_KINDS: tuple[ClassifierKind, ...] = get_args(ClassifierKind)
FeatureVector = Annotated[list[FiniteFloat], Field(min_length=FEATURE_COUNT, max_length=FEATURE_COUNT)]
_NEIGHBOUR_COUNT = 15


class DecisionTree(BaseModel):
    """A tree as parallel lists with one item per node. A leaf's children are -1."""

    left: list[int] = Field(min_length=1)
    right: list[int]
    feature: list[Annotated[int, Field(ge=0, lt=FEATURE_COUNT)]]
    threshold: list[FiniteFloat]
    choice: list[NonNegativeInt]

    @model_validator(mode="after")
    def _check_acyclic(self) -> Self:
        nodes = enumerate(zip(self.left, self.right, self.feature, self.threshold, self.choice, strict=True))
        for node, (left, right, *_) in nodes:
            if left >= 0 and not node < min(left, right) <= max(left, right) < len(self.left):
                raise ValueError(f"node {node}: expected later nodes as children, found {left} and {right}")
        return self

    def predict(self, features_F: list[float]) -> int:
        """Return the choice of the leaf that `features_F` reaches."""
        node = 0
        while self.left[node] >= 0:
            goes_left = features_F[self.feature[node]] <= self.threshold[node]
            node = (self.left if goes_left else self.right)[node]
        return self.choice[node]


class TreeEnsemble(BaseModel):
    """One decision tree, or a random forest."""

    trees: list[DecisionTree] = Field(min_length=1)

    @classmethod
    def from_constant(cls, choice: int) -> Self:
        """Return a classifier that always predicts `choice`."""
        return cls(trees=[DecisionTree(left=[-1], right=[-1], feature=[0], threshold=[0], choice=[choice])])

    @property
    def choices(self) -> set[int]:
        return {tree.choice[node] for tree in self.trees for node, left in enumerate(tree.left) if left < 0}

    def predict(self, features_F: np.ndarray) -> int:
        """Return the majority vote of the trees."""
        values = features_F.tolist()
        return int(np.bincount([tree.predict(values) for tree in self.trees]).argmax())


class NearestNeighbours(BaseModel):
    """A k-nearest-neighbours classifier. `scale` standardises the features."""

    scale: FeatureVector
    points: list[FeatureVector] = Field(min_length=1)
    choice: list[NonNegativeInt]

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.points) != len(self.choice):
            raise ValueError(f"expected {len(self.points)} items in `choice`, found {len(self.choice)}")
        return self

    @property
    def choices(self) -> set[int]:
        return set(self.choice)

    @cached_property
    def _points_NF(self) -> np.ndarray:
        return np.array(self.points, np.float32)

    def predict(self, features_F: np.ndarray) -> int:
        """Return the majority vote of the nearest points."""
        distances_N = np.square((self._points_NF - features_F) * np.array(self.scale, np.float32)).sum(1)
        nearest = np.argsort(distances_N, kind="stable")[:_NEIGHBOUR_COUNT]
        return int(np.bincount([self.choice[index] for index in nearest]).argmax())


Classifier = TreeEnsemble | NearestNeighbours


def fit_classifier(kind: ClassifierKind, features_NF: np.ndarray, labels_N: np.ndarray) -> Classifier:
    """Oversample the rarer labels, then fit. Doing both here keeps copies out of the held-out fold."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    scale_F = 1 / features_NF.std(0).clip(1e-6)
    classes = np.unique(labels_N)
    groups = [np.flatnonzero(labels_N == label) for label in classes]
    rng, size = np.random.default_rng(0), max(map(len, groups))
    repeats = [rng.choice(group, size - len(group)) for group in groups]
    rows = np.concatenate([np.arange(len(labels_N)), *repeats])
    features_NF, labels_N = features_NF[rows], labels_N[rows]
    if kind == "nearest neighbours":
        points = features_NF.tolist()
        return NearestNeighbours(scale=scale_F.tolist(), points=points, choice=labels_N.tolist())
    if kind == "decision tree":
        model = DecisionTreeClassifier(max_depth=6, min_samples_leaf=5, random_state=0)
        estimators = [model.fit(features_NF, labels_N)]
    else:
        model = RandomForestClassifier(101, min_samples_leaf=3, random_state=0, n_jobs=-1)
        estimators = model.fit(features_NF, labels_N).estimators_
    trees = [
        DecisionTree(
            left=tree.children_left.tolist(),
            right=tree.children_right.tolist(),
            feature=tree.feature.clip(0).tolist(),
            threshold=tree.threshold.tolist(),
            choice=classes[tree.value[:, 0].argmax(1)].tolist(),
        )
        for tree in (estimator.tree_ for estimator in estimators)
    ]
    return TreeEnsemble(trees=trees)
