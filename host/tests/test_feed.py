"""Scaling, patches and shifts, against plain indexing."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightloop import InputError
from lightloop.data.augment import augmented, shifted, warped
from lightloop.data.scaling import Scaling, as_grids
from lightloop.reservoir.feed import as_steps, suit_data, whitening_for
from lightloop.reservoir.settings import Feed


@settings(derandomize=True, deadline=None, database=None)
@given(shape=st.tuples(st.integers(5, 12), st.integers(5, 12), st.integers(1, 3)), data=st.data())
def test_patches_come_in_reading_order_and_leave_no_pixel_out(shape, data):
    patch = data.draw(st.integers(1, 5))
    stride = data.draw(st.integers(1, patch))
    grids = np.arange(2 * np.prod(shape)).reshape(2, *shape)
    steps = as_steps(grids, Feed(feed="patches", patch=patch, stride=stride))
    rows, columns = (
        [
            (np.arange(start, start + patch) - (patch - size) % stride // 2).clip(0, size - 1)
            for start in range(0, size - patch + stride, stride)
        ]
        for size in shape[:2]
    )
    expected = [[g[r][:, c].ravel().tolist() for r, c in product(rows, columns)] for g in grids]
    assert steps.tolist() == expected
    assert set(steps.ravel()) == set(grids.ravel())


@pytest.mark.parametrize("layout", [{"pool": 4}, {"merge": True, "layers": 3}])
def test_merged_or_pooled_patches_come_in_z_order(layout):
    steps = as_steps(
        np.arange(32).reshape(1, 4, 8, 1), Feed(feed="patches", patch=1, stride=1, **layout)
    )
    square = [0, 1, 8, 9, 2, 3, 10, 11, 16, 17, 24, 25, 18, 19, 26, 27]
    assert steps.ravel().tolist() == square + [pixel + 4 for pixel in square]


def test_rows_are_padded_to_whole_pools():
    steps = as_steps(np.arange(5).reshape(1, 5, 1, 1), Feed(pool=4))
    assert steps.ravel().tolist() == [0, 0, 1, 2, 3, 4, 4, 4]


def test_whitened_steps_are_uncorrelated():
    random, chosen = np.random.default_rng(0), Feed(whiten=1e-9)
    grids = as_grids(random.uniform(size=(300, 9, 6)) @ random.normal(size=(6, 6)))
    scaling = Scaling.of(grids)
    whitening = whitening_for(grids, scaling, chosen)
    steps = as_steps(scaling.standardise(grids), chosen).reshape(-1, 6)
    assert np.cov((steps @ whitening).T) == pytest.approx(np.eye(6), abs=2e-3)
    assert whitening == pytest.approx(whitening.T)


def test_a_warp_is_a_linear_map_about_the_centre():
    places = np.stack(np.mgrid[-20:21, -30:31], axis=-1)
    inner = places[10:-10, 15:-15].reshape(-1, 2)
    maps = []
    for image in warped(np.stack([places] * 50), 0.2, np.random.default_rng(0)):
        sources = image[10:-10, 15:-15].reshape(-1, 2)
        maps.append(np.linalg.lstsq(inner, sources, rcond=None)[0])
        assert abs(inner @ maps[-1] - sources).max() < 1  # half a pixel each, to round and to fit
    assert 0.18 < abs(np.array(maps) - np.eye(2)).max(axis=0).min() < 0.22


def test_about_half_of_the_images_are_mirrored_left_to_right():
    grids = np.tile([[1, 2], [3, 4]], (400, 1, 1))[..., None]
    changed = augmented(grids, Feed(flip=True), np.random.default_rng(0)).reshape(400, 4)
    kinds, counts = np.unique(changed, axis=0, return_counts=True)
    assert kinds.tolist() == [[1, 2, 3, 4], [2, 1, 4, 3]] and counts.min() > 170


def test_every_shift_within_reach_occurs_and_repeats_the_edge():
    grid = np.arange(7 * 8 * 2).reshape(7, 8, 2)
    moved = shifted(np.stack([grid] * 400), 2, np.random.default_rng(0))
    expected = {
        grid[(np.arange(7) + down).clip(0, 6)][:, (np.arange(8) + right).clip(0, 7)].tobytes()
        for down, right in product(range(-2, 3), repeat=2)
    }
    assert {image.tobytes() for image in moved} == expected


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((28, 28), True),
        ((32, 32, 3), True),
        ((3, 32, 32), True),
        ((784,), False),
        ((8, 8), False),
        ((200, 20), False),
        ((20, 20, 20), False),
    ],
)
def test_only_images_get_patches_and_shifts(shape, image):
    chosen = Feed.of(suit_data({}, as_grids(np.zeros((1, *shape))).shape[1:]))
    assert (chosen.feed == "patches") == bool(chosen.shift) == image


@pytest.mark.parametrize(
    ("shape", "given", "cause"),
    [
        ((1, 784, 1), {"feed": "patches"}, "too small for patches"),
        ((8, 8, 1), {"patch": 9}, "too small for patches"),
        ((1, 784, 1), {"shift": 1}, "too small for a shift"),
        ((28, 28, 1), {"patch": 4, "stride": 5}, "skip pixels"),
        ((28, 28, 1), {"feed": "rows", "patch": 4}, "do not apply"),
        ((1, 784, 1), {"flip": True}, "scramble"),
        ((28, 28, 1), {"whiten": 1e-5}, "at least 0.01"),
        ((28, 28, 1), {"pool": 3}, "power of two"),
        ((28, 28, 1), {"merge": True, "layers": 5}, "16 patches across, and a sample has 7"),
        ((1, 784, 1), {"pool": 2}, "2 rows across"),
    ],
)
def test_a_feed_that_cannot_suit_the_data_is_refused(shape, given, cause):
    with pytest.raises(InputError, match=cause):
        suit_data(given, shape)


@pytest.mark.parametrize(("shape", "axes"), [((30_000, 11), 0), ((400, 16, 16, 3), (0, 1, 2))])
def test_scaling_finds_each_columns_or_channels_moments(shape, axes):
    units = 10.0 ** np.linspace(-12, 12, shape[-1])
    samples = np.random.default_rng(0).normal(1e6, 1, shape) * units
    scaling = Scaling.of(as_grids(samples))
    assert scaling.mean.ravel() / samples.mean(axes) == pytest.approx(1)
    assert scaling.deviation.ravel() / samples.std(axes) == pytest.approx(1)
