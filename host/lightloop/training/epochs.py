"""The loop over epochs, which every network and rule shares.

Order and augmentation come from the seed and the epoch's number alone, so a checkpoint needs no
random state to go on exactly as the run would have.
"""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from lightloop.base.arrays import Array
from lightloop.base.fields import Choices
from lightloop.base.messages import log
from lightloop.settings import Schedule
from lightloop.training.losses import Figures
from lightloop.training.runs import Epoch

_WARM_UP = 0.15  # of all updates


class Update(NamedTuple):
    samples: Array  # their numbers
    number: int  # counted from 1
    rate: float
    random: np.random.Generator  # for augmentation


def train_epochs(
    settings: Schedule,
    samples: Array,
    step: Callable[[Update], Figures],
    assess: Callable[[], Figures],
    done: int,
    progress: bool,
    title: str = "epoch",
) -> Iterator[Epoch]:
    """Train on the numbered samples, from `done` epochs on, and yield after each epoch.

    `step` gives a batch's `loss` and any other means. `assess` follows each epoch, untimed.
    """
    batch = min(settings.batch, len(samples))
    batches = math.ceil(len(samples) / batch)
    updates = settings.epochs * batches
    with tqdm(
        total=updates,
        initial=done * batches,
        unit="batch",
        leave=False,
        disable=None if progress else True,  # None draws the bar on a terminal only
    ) as bar:
        for epoch in range(done, settings.epochs):
            random = np.random.default_rng([settings.seed, 2, epoch])
            # The last batch is topped up from the first: a small one would jolt the optimiser.
            order = np.resize(random.permutation(samples), (batches, batch))
            figures, seconds = [], []
            for number, chosen in enumerate(order, epoch * batches + 1):
                start, rate = time.perf_counter(), settings.rate * one_cycle(number, updates)
                figures.append(step(Update(chosen, number, rate, random)))
                seconds.append(time.perf_counter() - start)
                bar.update()
            if epoch == done:
                seconds = seconds[1:] or seconds  # the first step may compile
            means = {name: sum(each[name] for each in figures) / batches for name in figures[0]}
            result = as_epoch(means | assess(), batch * len(seconds) / sum(seconds))
            summary = f"{title} {epoch + 1}/{settings.epochs}: {describe(result)}"
            bar.set_description_str(summary)
            if progress and bar.disable:
                log.info(summary)
            yield result


def as_epoch(figures: Figures, images_per_second: float) -> Epoch:
    rest = dict(figures)
    accuracies = rest.pop("train_accuracy", None), rest.pop("validation_accuracy", None)
    return Epoch(rest.pop("loss"), images_per_second, *accuracies, rest)


def suit_count(choices: Choices, count: int) -> Choices:
    """Give a small set about ten batches an epoch, unless its schedule was chosen."""
    if choices.keys() & {"batch", "epochs"}:
        return choices
    return choices | {"batch": min(Schedule.batch, 8 * max(count // 80, 1))}


def suit_table(choices: Choices, count: int) -> Choices:
    """Give a table at least ten updates an epoch, and more decay the fewer rows it has."""
    batch = min(math.ceil(count / 10), max(count // 100, 32), Schedule.batch)
    return {"batch": batch, "decay": round(min(max(600 / count, Schedule.decay), 3), 2)} | choices


def split_classes(labels: Array, settings: Schedule, in_proportion: bool) -> list[Array]:
    """As `split_validation`; or with each class in proportion, and keeping at least half."""
    held_out, kept = split_validation(len(labels), settings)
    if not in_proportion:
        return [held_out, kept]
    order, counts = np.concatenate([held_out, kept]), np.bincount(labels)
    by_class = np.argsort(labels[order], kind="stable")
    # The share of its class that is gone once a sample, and all before it, are held out.
    gone = np.empty(len(order))
    gone[by_class] = np.concatenate([np.arange(1, count + 1) / count for count in counts])
    order = order[np.argsort(gone, kind="stable")]
    return np.split(order, [min(len(held_out), int(np.sum(gone <= 0.5)))])


def split_validation(count: int, settings: Schedule) -> list[Array]:
    """Split the samples at random. Returns the held-out indices, then the training ones."""
    order = np.random.default_rng([settings.seed, 1]).permutation(count)
    return np.split(order, [int(count * settings.validation)])


def one_cycle(step: int, updates: int) -> float:
    """The share of the peak rate at update `step`: a straight rise, then a straight fall."""
    place = (step - 0.5) / updates
    return min(place / _WARM_UP, (1 - place) / (1 - _WARM_UP))


def describe(epoch: Epoch) -> str:
    shares = {"training": epoch.train_accuracy, "validation": epoch.validation_accuracy}
    parts = [f"{name} {share:.2%}" for name, share in shares.items() if share is not None]
    parts += [f"{name} {value:.3g}" for name, value in epoch.measures.items() if "/" not in name]
    return ", ".join([f"loss {epoch.loss:.3f}", *parts])
