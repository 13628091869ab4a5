"""What every builder promises, on random small data sets and settings."""

import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_plastic as kp
from keras_plastic.streams.internal import examples_of

SPLITS = ("train", "test")
FEATURES = 32
OTHER_DATA = "rotated_images", "slowly_changing_regression"  # these take no such rows
BUILDERS = [name for name in kp.streams.__all__ if name.islower() and name not in OTHER_DATA]


@dataclasses.dataclass
class Case:
    """Example i has the inputs 1, 2, ... FEATURES, except that input i is -(i + 1)."""

    labels: list[int]
    tasks: int
    per_task: int
    noise: float
    growing: bool
    schedule: dict

    @property
    def classes(self):
        return max(self.labels) + 1

    def data(self, rows=slice(None)):
        count = len(self.labels)
        x = (np.arange(1.0, FEATURES + 1) * (1 - 2 * np.eye(count, FEATURES)))[rows]
        y, names = np.array(self.labels)[rows], list("abcde")[: self.classes]
        return kp.data.from_arrays(x, y, test=(x, y), validation=0, class_names=names)

    def stream(self, name):
        own = {
            "class_incremental": {"tasks": self.tasks, "classes_per_task": self.per_task},
            "split_classes": {"classes_per_task": self.per_task},
            "label_noise": {
                "tasks": self.tasks,
                "initial_noise": self.noise,
                "growing": self.growing,
            },
            "separable_random_labels": {"tasks": self.tasks, "examples": len(self.labels) - 1},
            "stationary": {},
            "warm_start": {},
            "recovery": {"random_tasks": self.tasks - 1, "memorized": 2, "true_epochs": 2},
            "from_datasets": {},
        }.get(name, {"tasks": self.tasks})
        parts = [slice(1), slice(1, None)]
        data = list(map(self.data, parts)) if name == "from_datasets" else self.data()
        return getattr(kp.streams, name)(data, **own, **self.schedule)

    def having(self, classes):
        return {i: label for i, label in enumerate(self.labels) if label in classes}


@st.composite
def cases(draw):
    classes = draw(st.integers(2, 5))
    more = draw(st.lists(st.integers(0, classes - 1), min_size=1, max_size=20))
    lengths = st.sampled_from([0.3, 1, 2.5]).map(lambda n: {"epochs_per_task": n})
    schedule = draw(lengths | st.integers(1, 9).map(lambda n: {"steps_per_task": n}))
    schedule |= {"batch_size": draw(st.integers(1, 30)), "seed": draw(st.integers(0, 2**40))}
    return Case(
        draw(st.permutations([*range(classes), *more])),
        draw(st.integers(1, 4)),
        draw(st.integers(1, classes)),
        draw(st.floats(0, 1)),
        draw(st.booleans()),
        schedule,
    )


def for_cases(test):
    return settings(derandomize=True, database=None, deadline=None, max_examples=20)(
        given(case=cases())(test)
    )


def numbers(x):
    return (-x.min(axis=1) - 1).astype(int).tolist()


def labelled(task, split="train"):
    """{the example's number: its label in the task}."""
    x, y = task.arrays(split)
    return dict(zip(numbers(x), y.tolist(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILDERS)
@for_cases
def test_any_step_can_be_reached_without_the_earlier_ones(name, case):
    in_order = [list(task.batches()) for task in case.stream(name)]
    again = case.stream(name)
    for index in reversed(range(len(again))):
        task = again[index]
        for step in list(range(task.steps))[::-3]:
            np.testing.assert_equal(
                [part[0] for part in examples_of(task).block(step, 1)], in_order[index][step]
            )


@pytest.mark.parametrize("name", BUILDERS)
@for_cases
def test_full_batches_cover_each_epoch_with_labels_in_range(name, case):
    stream, size = case.stream(name), case.schedule["batch_size"]
    for task in stream:
        labels, batches = labelled(task), list(task.batches())
        assert set(labels.values()) <= set(range(stream.num_classes))
        due = max(1, round(case.schedule.get("epochs_per_task", 0) * len(labels)))
        steps = case.schedule.get("steps_per_task", math.ceil(due / size))
        if name == "recovery" and task.index == len(stream) - 1:
            steps = math.ceil(2 * len(labels) / size)
        assert [len(y) for _, y in batches] == [size] * steps
        x, y = map(np.concatenate, zip(*batches, strict=True))
        drawn = numbers(x)
        assert y.tolist() == [labels[number] for number in drawn]
        for start in range(0, len(drawn), len(labels)):
            assert max(collections.Counter(drawn[start : start + len(labels)]).values()) == 1


@for_cases
def test_the_pool_grows_by_the_sets_that_split_classes_keeps_apart(case):
    sets = [task.classes for task in case.stream("split_classes")]
    assert sorted(itertools.chain(*sets)) == list(range(case.classes))
    assert {len(classes) for classes in sets[:-1]} <= {case.per_task}
    for split in SPLITS:
        for task, classes in zip(case.stream("split_classes"), sets, strict=True):
            assert labelled(task, split) == case.having(classes)
        for index, task in enumerate(case.stream("class_incremental")):
            assert labelled(task, split) == case.having(sum(sets[: index + 1], ()))


@for_cases
def test_a_pair_is_two_whole_classes(case):
    for task, split in itertools.product(case.stream("class_pairs"), SPLITS):
        found = {number: task.classes[label] for number, label in labelled(task, split).items()}
        assert found == case.having(task.classes)
        assert len(set(found.values())) == 2


@for_cases
def test_label_noise_falls_linearly_and_spares_the_test_split(case):
    shares, before = np.linspace(case.noise, 0, case.tasks), {}
    for index, task in enumerate(case.stream("label_noise")):
        labels, whole = labelled(task), len(case.labels)
        assert len(labels) == (max(1, whole * (index + 1) // case.tasks) if case.growing else whole)
        wrong = {(number, y) for number, y in labels.items() if y != case.labels[number]}
        assert abs(len(wrong) - shares[index] * len(labels)) < 0.501
        assert before.keys() <= labels.keys()
        assert case.growing or not before or wrong <= set(before.items())
        assert labelled(task, "test") == dict(enumerate(case.labels))
        before = labels


@for_cases
def test_permutations_are_the_same_for_every_example_and_split(case):
    for task in case.stream("permuted_labels"):
        pairs = {(case.labels[i], y) for split in SPLITS for i, y in labelled(task, split).items()}
        assert sorted(new for _, new in pairs) == list(range(case.classes))
    original = case.data().train.arrays()[0]
    for task in case.stream("permuted_pixels"):
        order = abs(task.arrays()[0][0]).astype(int) - 1
        assert sorted(order) == list(range(FEATURES)) != order.tolist()
        for split in SPLITS:
            np.testing.assert_equal(task.arrays(split), (original[:, order], case.labels))


@for_cases
def test_random_labels_keep_the_inputs_and_separable_ones_can_be_fitted(case):
    for task in case.stream("random_labels"):
        np.testing.assert_array_equal(task.arrays()[0], case.data().train.arrays()[0])
    for task in case.stream("separable_random_labels"):
        x, y = task.arrays()
        assert len(y) == len(case.labels) - 1
        np.testing.assert_allclose(x @ np.linalg.lstsq(x.astype(float), y)[0], y, atol=1e-6)


@for_cases
def test_stationary_and_own_data_sets_change_nothing(case):
    examples = list(enumerate(case.labels))
    for split in SPLITS:
        for name, parts in {
            "stationary": [examples],
            "from_datasets": [examples[:1], examples[1:]],
        }.items():
            assert [labelled(task, split) for task in case.stream(name)] == list(map(dict, parts))
