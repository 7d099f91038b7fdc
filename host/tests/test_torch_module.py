"""`lightloop.torch`, against the trainer's own step and against autograd."""

import copy
import io
import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, mse_loss
from torch.utils.checkpoint import checkpoint

import lightloop as ll
from host.tests.sshd import running_sshd
from lightloop.calibration.session import Session
from lightloop.contract.boards import BOARDS
from lightloop.device.calibration import Calibration
from lightloop.reservoir.assembly import build_network, resolve
from lightloop.reservoir.trainer import Trainer, initial_parameters
from lightloop.torch import DelayReservoir
from lightloop.training.optimiser import Parameter
from lightloop_sim.rtl.device import Rtl
from lightloop_sim.twin.model import Model
from sim.tests.benches import IMPERFECT

STEPS, INPUTS, NODES = 4, 6, 13
BOARD, LOOP = BOARDS["pynq-z2"], Calibration(NODES + 1)


def reservoir(outputs=3, **keywords):
    torch.manual_seed(0)
    usual = {"nodes": NODES, "group": 8, "progress": False}
    return DelayReservoir(STEPS, INPUTS, outputs, **usual | keywords)


def normal(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, OTHER, ERRORS = (
    normal(21, STEPS, INPUTS),
    normal(9, STEPS, INPUTS, seed=2),
    normal(21, 3, seed=3),
)


def step(module, x=X, errors=ERRORS, between=lambda: None):
    """The outputs and every gradient, by name."""
    x = x.clone().requires_grad_()
    outputs = module(x)
    between()
    learning = {"inputs": x} | {n: p for n, p in module.named_parameters() if p.requires_grad}
    gradients = torch.autograd.grad(outputs, list(learning.values()), errors.to(outputs))
    return {"outputs": outputs.detach(), **dict(zip(learning, gradients, strict=True))}


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def assert_near(found, expected, share):
    for name, wanted in expected.items():
        assert (found[name] - wanted).norm() < share * wanted.norm(), name


def float_copy(module, x):
    """The equations of docs/method.md in PyTorch, for samples that each start with a quiet loop."""
    chosen = module.settings
    states, one = (x - module.input_mean) / module.input_deviation, 4.0
    for layer in range(chosen.layers):
        mask = getattr(module, f"mask{layer}")
        phases = (states @ mask[:-1] + one * mask[-1] + chosen.phase).flatten(1)
        trips = [torch.zeros(len(x), chosen.delay)]
        for trip in phases.split(chosen.delay, dim=1):
            trips.append(torch.cos(trip + chosen.gain * trips[-1][:, : trip.shape[1]]))
        states, one = torch.cat(trips[1:], dim=1).reshape(len(x), -1, chosen.nodes), 127 / 112
    return states.flatten(1) @ module.readout.T


class Copied(nn.Module):
    def __init__(self, module):
        super().__init__()
        self._parameters, self.forward = module._parameters, lambda x: float_copy(module, x)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"rule": "random", "g": "physical"},
        {"merge": True, "pool": 2, "readout": "every"},
        {"g_function": np.sign, "stacking": "space", "layer_gains": "0.9,0.2"},
    ],
)
def test_the_gradients_are_those_of_the_trainers_step(keywords):
    module, labels = reservoir(**keywords).double(), torch.arange(16) % 3
    module.input_deviation.fill_(1)
    x = X[:16].clamp(-4, 4)
    cross_entropy(module(x), labels).backward()

    chosen, device = resolve(module.settings.chosen(), session := Session()), session.device
    network = build_network(chosen, device.board, STEPS, INPUTS, 3, 4.0, keywords.get("g_function"))
    weights = {
        n: Parameter.starting_at(getattr(module, n).detach()) for n in initial_parameters(network)
    }
    operands = device.quantise(x.numpy(), 127 / 4)
    trainer = Trainer(network, weights, device, 16)
    trainer.train(operands, labels.numpy(), 1, 1e-3, 0)
    assert [name for name, _ in module.named_parameters()] == [
        w.matrix.name for w in trainer.trained
    ]
    for name, parameter in module.named_parameters():
        # After one step, AdamW's running mean is a tenth of the gradient.
        np.testing.assert_allclose(parameter.grad, 10 * weights[name].mean, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("outlier", [0, 40])
def test_one_layer_without_feedback_has_autograds_gradients(outlier):
    """There the rule is exact, so this checks every unit. Nothing clips an outlier."""
    module, x = reservoir(device="ideal", layers=1, gain=0.0), X.clone()
    module.measure(X)
    x[0, 0, 0] += outlier
    assert_near(step(module, x), step(Copied(module), x), 0.005)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 40, 1000]), st.floats(-20, 20), st.booleans())
def test_errors_of_any_width_and_size_survive_rounding(width, exponent, alike):
    exact, rounded = (
        reservoir(width, device=name, snr_db=200, layers=1) for name in ("ideal", "model")
    )
    errors = normal(21, width)
    if alike:  # every output pushes each node the same way, for the largest delta there is
        errors = torch.ones_like(errors)
        for module in (exact, rounded):
            module.readout.data[:] = module.readout.data[0].clone()
    found = step(rounded, errors=errors * 10**exponent)
    found = {name: value / 10**exponent for name, value in found.items() if name != "outputs"}
    expected = step(exact, errors=errors)
    assert_near(found, {name: expected[name] for name in found}, 0.12 if width < 1000 else 0.2)


def test_a_deep_networks_input_gradient_aligns_as_it_learns():
    torch.manual_seed(0)
    x, y = digits(1024)
    module = DelayReservoir(28, 28, 10, nodes=24, layers=2, group=1)

    def alignment():
        found = []
        for forward in (module, Copied(module)):
            inputs = x[:128].clone().requires_grad_()
            found += torch.autograd.grad(cross_entropy(forward(inputs), y[:128]), inputs)
        return cosine_similarity(*(each.flatten() for each in found), dim=0)

    before = alignment()
    train(module, torch.optim.Adam(module.parameters(), 3e-3), x, y, epochs=3)
    assert abs(before) < 0.1 and alignment() > 0.3


def digits(count):
    data = ll.load("mnist-sample", count)
    return torch.as_tensor(data.x_train) / 255, torch.as_tensor(data.y_train).long()


def train(model, optimiser, x, y, epochs):
    for batch in torch.arange(len(x)).split(60) * epochs:
        optimiser.zero_grad()
        cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()


@pytest.mark.parametrize(("optimiser", "rate"), [(torch.optim.SGD, 0.1), (torch.optim.Adam, 5e-3)])
def test_it_learns_between_digital_layers_and_teaches_the_one_before(optimiser, rate):
    x, y = digits(3000)

    def accuracy(frozen):
        torch.manual_seed(0)
        # Two values a row are a bottleneck, so it matters which the first layer picks.
        before = nn.Linear(28, 2).requires_grad_(not frozen)
        middle = DelayReservoir(28, 2, 32, nodes=16, layers=2)
        model = nn.Sequential(before, middle, nn.ReLU(), nn.Linear(32, 10))
        train(model, optimiser(model.parameters(), rate), x[:2000], y[:2000], epochs=5)
        with torch.no_grad():
            return (model.eval()(x[2000:]).argmax(dim=1) == y[2000:]).float().mean()

    assert accuracy(frozen=False) > max(accuracy(frozen=True) + 0.02, 0.75)


def test_rtl_equals_model_with_noise_on():
    with reservoir(device="rtl", g="physical") as module:
        assert_same(step(module), step(reservoir(g="physical")))


@pytest.mark.slow
def test_a_device_over_ssh_equals_model(tmp_path):
    with running_sshd(tmp_path) as sshd, reservoir(device=f"{sshd.url}/model") as module:
        assert_same(step(module), step(reservoir()))


def test_another_users_arrays_on_the_same_board_spoil_nothing():
    board = Rtl(BOARD, LOOP)
    module, neighbour = reservoir(device=board), reservoir(device=board, layers=1)
    estimator = ll.DeepReservoir(device=board, nodes=5, epochs=1, batch=8, progress=False)
    alone = reservoir()
    for between in (lambda: neighbour(OTHER), lambda: estimator.fit(OTHER, np.arange(9) % 2)):
        assert_same(step(module, between=between), step(alone))


def test_a_batch_beyond_the_memory_gives_the_same():
    small = Model(BOARD, LOOP)
    small.capacity = 8000
    module = reservoir(device=small)
    assert_same(step(module), step(reservoir()))
    assert module._trainer(1).layers.part == 8


def test_a_batch_beyond_the_accumulators_is_summed_on_the_host():
    def gradients(board):
        return step(
            reservoir(device=Model(board, replace(LOOP, snr_db=200)), loop="emulated"), x, e
        )

    x, e = normal(2500, STEPS, INPUTS), normal(2500, 3).abs()
    wide = replace(BOARD, core=replace(BOARD.core, operand_bits=10))
    assert wide.core.max_terms < len(x) * STEPS < BOARD.core.max_terms
    assert_near(gradients(wide), gradients(BOARD), 0.1)


@pytest.mark.parametrize(
    "between",
    [
        lambda module: module(OTHER),
        lambda module: module(OTHER * 5),
        lambda module: module(X.repeat(3, 1, 1)),
        lambda module: step(module, OTHER, ERRORS[:9]),
        lambda module: module.eval()(OTHER),
        lambda module: module.close(),
    ],
    ids=["forward", "larger values", "larger batch", "backward", "evaluation", "close"],
)
def test_what_comes_between_forward_and_backward_changes_nothing(between):
    module = reservoir()
    assert_same(step(module, between=lambda: between(module)), step(reservoir()))


def test_gradients_accumulate_over_batches_of_any_size():
    whole, parts = (reservoir(device="ideal", group=1) for _ in range(2))
    parts.measure(X)
    expected = step(whole)
    for part in (slice(0, 1), slice(1, 18), slice(18, 21)):
        loss = (parts(X[part]) * ERRORS[part]).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    for name, parameter in parts.named_parameters():
        torch.testing.assert_close(parameter.grad, 2 * expected[name], rtol=1e-4, atol=1e-5)


def test_the_inputs_unit_does_not_matter():
    expected = step(reservoir())
    for unit in (2.0**-60, 2.0**40):
        module = reservoir()
        module(torch.zeros(1, STEPS, INPUTS))
        module.passes.zero_()
        found = step(module, X * unit)
        assert_same(found | {"inputs": found["inputs"] * unit}, expected)
    assert_near(step(reservoir().double(), X.double() + 1e9), expected, 0.01)
    codes = (X * 30 + 128).clamp(0, 255).to(torch.uint8)
    assert_same(reservoir()(codes.flatten(1)), reservoir()(codes[:, None].float()))


def test_noise_is_fresh_in_training_and_repeats_in_evaluation():
    module = reservoir()
    assert not torch.equal(module(X), module(X))
    expected = module.eval()(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_same(module(X.repeat(20, 1, 1))[:21], expected)
    assert module.passes == 2


def test_an_edit_that_autograd_misses_reaches_the_device():
    module = reservoir().eval()
    before = module(X)
    module.readout.data[-1] *= -1
    assert_same(module(X), before * torch.tensor([1, 1, -1]))


def test_frozen_weights_pass_the_gradient_on():
    expected, module = step(reservoir()), reservoir().requires_grad_(False)
    assert_same(step(module), {name: expected[name] for name in ("outputs", "inputs")})


def test_a_readout_of_zeros_recovers():
    module = reservoir(layers=1)
    nn.init.zeros_(module.readout)
    first = step(module)
    assert not first["inputs"].any()
    module.readout.data -= first["readout"]
    assert step(module)["inputs"].any()
    assert not any(step(module, errors=0 * ERRORS)[name].any() for name in ("inputs", "readout"))


@pytest.mark.parametrize("rule", ["learned", "random"])
def test_copies_go_on_exactly_and_alone(rule):
    module = reservoir(rule=rule)
    module(OTHER * 2 + 1)
    loaded = DelayReservoir(STEPS, INPUTS, 3, nodes=NODES, rule=rule)
    loaded.load_state_dict(reloaded(module.state_dict(), weights_only=True))
    copies = [loaded, copy.deepcopy(module), reloaded(module, weights_only=False)]
    found = []
    expected = step(module, between=lambda: found.extend(map(step, copies)))
    assert_same(found, [expected] * 3)


def reloaded(value, weights_only):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_precisions(dtype):
    found = step(reservoir().to(dtype), X.to(dtype))
    assert {value.dtype for value in found.values()} == {dtype}
    assert_near(found, step(reservoir()), 0.1)


def test_compiling_checkpointing_and_autocast_change_nothing():
    module = reservoir().eval()

    def gradient(forward):
        x = X.clone().requires_grad_()
        forward(x).backward(ERRORS)
        return x.grad

    for forward in (
        torch.compile(module, backend="eager"),
        lambda x: checkpoint(module, x, use_reentrant=False),
        torch.autocast("cpu")(module.forward),
    ):
        assert_same(gradient(forward), gradient(module))


def test_an_instrument_is_called_once_a_layer_is_shared_by_copies_and_may_fail():
    calls = []

    def respond(drive):
        calls.append(len(drive))
        return np.tanh(drive) if len(calls) != 9 else None

    module = reservoir(device=ll.Instrument(respond), phase=0.0)
    expected = step(module, X[:16], ERRORS[:16])
    assert calls[3:] == [2, 2]  # after the probes

    def fail():
        with pytest.raises(ll.DeviceError, match="returned None"):
            module(OTHER[:8])

    assert_same(step(module, X[:16], ERRORS[:16], between=fail), expected)
    assert_same(step(copy.deepcopy(module), X[:16], ERRORS[:16]), expected)
    with pytest.raises(ll.InputError, match="open device stays behind"):
        reloaded(module, weights_only=False)(X)


def test_an_unknown_bench_is_measured_and_tracked():
    with reservoir(optics=IMPERFECT) as module:
        chosen, found = module.settings, step(module)
    assert chosen.gain == pytest.approx(IMPERFECT["feedback_gain"], abs=0.05)
    exact = reservoir(device="ideal", gain=chosen.gain, delay=chosen.delay)
    assert_near(found, step(exact), 0.3)


def test_only_a_named_device_is_closed(monkeypatch):
    closed = []
    monkeypatch.setattr(Model, "close", lambda self: closed.append(self))
    with reservoir(), reservoir(device=Model(BOARD, LOOP)):
        pass
    assert len(closed) == 1
    with pytest.raises(ll.InputError, match="weights, and the most is"):
        reservoir(nodes=30_000)
    assert len(closed) == 2


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_misuse_is_named():
    module = reservoir()
    module.measure(X)
    diverged = copy.deepcopy(module)
    diverged.mask1.data[3, 3] = math.nan
    for cause, call in {
        "unknown setting 'node'; use nodes": lambda: reservoir(node=3),
        "rate is not a setting of the module": lambda: reservoir(rate=0.1),
        "outputs must be a whole number": lambda: reservoir(0),
        "unknown device 'cuda'": lambda: reservoir(device="cuda"),
        r"tensors with \.to": lambda: reservoir(device=torch.device("cpu")),
        r"give it as \(batch, 4, 6\)": lambda: module(X.transpose(1, 2)),
        r"shape \(4, 6\)": lambda: module(X[0]),
        "at least one sample": lambda: module(X[:0]),
        "must be a tensor": lambda: module(X.numpy()),
        "input holds NaN": lambda: reservoir()(X.log()),
        "times as large": lambda: module(X * 255),
        "cannot be traced": lambda: torch.fx.symbolic_trace(module),
        "cannot be traced or": lambda: torch.fx.symbolic_trace(module),
        "traced or exported": lambda: module(X.to("meta")),
        "leave preserve_rng_state on": lambda: checkpoint(
            module, X, use_reentrant=False, preserve_rng_state=False
        ).backward(ERRORS),
        "constant or not finite": lambda: module.measure(X * 0),
        "diverged": lambda: diverged(X),
        "no gradient to the layers before": lambda: step(reservoir(rule="readout")),
        "create_graph": lambda: torch.autograd.grad(
            mse_loss(module(X), ERRORS), module.mask0, create_graph=True
        ),
    }.items():
        with pytest.raises(ll.InputError, match=cause):
            call()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        step(module, between=lambda: nn.init.normal_(module.mask0))


def test_pytorch_is_optional():
    script = (
        "import sys; sys.modules['torch'] = None; from lightloop import *; import lightloop.torch"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert error.endswith("in the Lightloop folder, run pip install '.[torch]'\n")


@pytest.mark.parametrize(("unit", "offset"), [(1e-60, 0), (1e60, 0), (1e3, 1.934e14)])
def test_a_scale_beyond_the_modules_floats_is_refused_until_it_has_doubles(unit, offset):
    x = X.double() * unit + offset
    with pytest.raises(ll.InputError, match=r"beyond torch\.float32"):
        reservoir()(x)
    found, expected = (reservoir(device="ideal").double()(each) for each in (x, X.double()))
    assert (found - expected).norm() < 0.01 * expected.norm()


def test_a_sparse_input_is_refused_by_name():
    with pytest.raises(ll.InputError, match="sparse tensor"):
        reservoir()(X.to_sparse())


def between_digital_layers():
    middle = reservoir()
    return nn.Sequential(nn.Linear(INPUTS, INPUTS), middle, nn.Tanh(), nn.Linear(3, 3))


def test_a_grad_scaler_skips_overflows_and_then_takes_the_plain_step():
    def trained(scaler):
        model, skipped = between_digital_layers().eval(), 0
        optimiser, before = torch.optim.SGD(model.parameters(), 0.1), model[0].weight.clone()
        while torch.equal(model[0].weight, before) and skipped < 20:
            optimiser.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = mse_loss(model(X), ERRORS)
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            skipped += 1
        return skipped - 1, {name: each.grad for name, each in model.named_parameters()}

    skipped, found = trained(torch.amp.GradScaler("cpu", init_scale=2.0**24))
    assert 0 < skipped < 10
    assert_near(found, trained(torch.amp.GradScaler("cpu", enabled=False))[1], 0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("error", [math.inf, math.nan, 3e38])
def test_an_overflow_reaches_every_gradient_and_spoils_no_later_one(error):
    module = reservoir().eval()
    expected, found = step(module), step(module, errors=torch.full_like(ERRORS, error))
    assert [name for name, each in found.items() if each.isfinite().all()] == ["outputs"]
    assert_same(step(module), expected)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("reseeded", [True, False])
def test_checkpointing_repeats_the_noise_of_training(reentrant, reseeded):
    def gradients(call):
        model, found = between_digital_layers(), []
        for _ in range(2):
            inputs = [each.clone().requires_grad_() for each in (X, OTHER if reseeded else X)]
            loss = 0
            for x in inputs:
                if reseeded:
                    torch.manual_seed(1)
                loss += call(lambda x: model(x) * model(x / 2), x).square().sum()
            loss.backward()
            found += [x.grad for x in inputs]
        return found, [each.grad for each in model.parameters()], model.state_dict()

    found = gradients(lambda forward, x: checkpoint(forward, x, use_reentrant=reentrant))
    torch.testing.assert_close(found, gradients(lambda forward, x: forward(x)))


@pytest.mark.parametrize("dummy", [OTHER, OTHER.sigmoid(), OTHER * 1e6, OTHER[:1], OTHER * 0 + 1])
@pytest.mark.parametrize("unit", [1, 255, 1e-6])
def test_a_dummy_batch_leaves_no_trace_in_the_scale(dummy, unit):
    x, fresh = X * unit, reservoir()
    expected = step(fresh, x)
    module = reservoir().eval()
    module(dummy)
    with torch.no_grad():
        module(x)  # some trainers validate before they train
    assert_same(step(module.train(), x), expected)

    # In training mode it may colour one step, and no more.
    module = reservoir()
    module(dummy)
    step(module, x)
    assert_same(module.eval()(x), fresh.eval()(x))


@pytest.mark.parametrize("training", [True, False])
def test_features_share_one_scale_though_no_gradient_comes(training):
    module = reservoir(device="ideal", group=1).train(training)
    whole = module(X).detach()
    torch.testing.assert_close(torch.cat([module(x).detach() for x in X.split(2)]), whole)


@pytest.mark.parametrize("count", [1, 64])
@pytest.mark.parametrize(
    ("trained", "given", "cause"), [(255, 1, "small"), (1, 255, "large"), (255, 4095, "large")]
)
def test_images_in_another_unit_are_refused(trained, given, cause, count):
    x, y = digits(1000)
    module = DelayReservoir(28, 28, 10, nodes=4, layers=1)
    cross_entropy(module(x[:64] * trained), y[:64]).backward()
    module.eval()
    with pytest.raises(ll.InputError, match=f"times as {cause}"):
        module(x[-count:] * given)
    for honest in (x, x[y == 1], x[x.sum((1, 2)).argmin(), None], x[:count] * 0):
        assert module(honest * trained).isfinite().all()


def test_dark_samples_are_taken_if_training_had_some():
    module = reservoir()
    step(module)
    step(module, torch.cat([X[:19], X[19:] / 200]))
    assert module.eval()(X / 200).isfinite().all()


@pytest.mark.parametrize("value", [1e4, -1e37])
@pytest.mark.parametrize("count", [4, 21])
def test_a_spike_changes_no_other_samples_answer(value, count):
    x, spiked = X[:count], X[:count].clone()
    spiked[0, 1, 2] = value
    clean, first = (reservoir(group=1, snr_db=200) for _ in range(2))
    expected = clean(x)[1:]
    for found in (first(spiked), clean(spiked), clean.eval()(spiked)):
        assert (found[1:] - expected).norm() < 0.15 * expected.norm()


@pytest.mark.parametrize("value", [4095, 65535])
def test_a_stuck_pixel_costs_no_accuracy(value):
    x, y = digits(900)

    def accuracy(x):
        torch.manual_seed(0)
        module = DelayReservoir(28, 28, 10, nodes=16, layers=1)
        train(module, torch.optim.Adam(module.parameters(), 1e-2), x[:600], y[:600], epochs=2)
        return (module.eval()(x[600:]).argmax(dim=1) == y[600:]).float().mean()

    stuck = x * 255
    stuck[:, 3, 3] = value
    assert accuracy(stuck) > max(accuracy(x) - 0.03, 0.7)


def test_columns_that_would_round_away_are_refused_and_a_spectrum_is_not():
    for x in (X * torch.tensor([1e3, 1, 1, 1, 1, 1]), X + torch.tensor([1550, 0, 0, 0, 0, 0])):
        with pytest.raises(ll.InputError, match="lost in rounding"):
            reservoir()(x)
    spectra = normal(40, 1).abs() * torch.exp(-torch.linspace(-20, 20, 200).square())
    assert DelayReservoir(1, 200, 2, nodes=4)(spectra + 1e-4 * normal(40, 200)).isfinite().all()


def test_short_samples_do_not_feed_each_other_unless_their_weights_learnt_so():
    module, grouped = (reservoir(device="ideal", group=group).eval() for group in (None, 8))
    torch.testing.assert_close(module(X), module(X.flip(0)).flip(0))
    expected, state = grouped(X), grouped.state_dict()
    new = "input_bounds", "input_trials", "_extra_state"
    for each in (state, {name: value for name, value in state.items() if name not in new}):
        module = reservoir(device="ideal", group=None).eval()
        module.load_state_dict(each)
        assert_same(module(X), expected)


FIBRE = {"delay": 4 * (NODES + 1), "feedback_gain": 0.9}


@pytest.mark.parametrize(
    ("then", "now", "cause"),
    [
        ({}, {"gain": 0.3}, "gain=0.9, not 0.3"),
        ({"phase": 0.5}, {}, "phase=0.5, not 1.57"),
        ({}, {"delay": 5}, "delay=14, not 5"),
        ({}, {"group": 1}, "group=8, not 1"),
        ({}, {"wrap": False}, "wrap=True, not False"),
        ({"stacking": "space", "layer_gains": [0.9, 0.2]}, {"stacking": "space"}, "layer_gains="),
        ({"optics": IMPERFECT}, {}, "gain=0.29"),
        ({}, {"optics": FIBRE | {"bandwidth": 0.1}, "hold": 4}, "a bench whose response"),
        ({"device": ll.Instrument(np.tanh)}, {"device": ll.Instrument(np.sin)}, "a bench whose"),
    ],
)
def test_a_state_dict_is_refused_on_other_physics_unless_it_is_moved_on_purpose(then, now, cause):
    saved, model = (nn.Sequential(reservoir(**keywords)) for keywords in (then, now))
    nn.init.ones_(saved[0].mask0)
    state = reloaded(saved.state_dict(), weights_only=True)
    for strict in (True, False):
        with pytest.raises(ll.InputError, match=f"trained with {cause}.*'0._extra_state'"):
            model.load_state_dict(state, strict=strict)
    assert not (model[0].mask0 == 1).any()
    del state["0._extra_state"]
    model.load_state_dict(state)
    assert (model[0].mask0 == 1).all()


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ({}, {"device": "ideal"}),
        ({}, {"snr_db": 15, "seed": 1, "g": "physical"}),
        ({}, {"board": "rfsoc4x2", "loop": "emulated"}),
        ({}, {"optics": FIBRE, "hold": 4}),
        ({"optics": IMPERFECT}, {"optics": IMPERFECT | {"bias": 0.4}}),
    ],
)
def test_a_state_dict_loads_on_the_same_physics(then, now):
    saved, module = reservoir(**then).eval(), reservoir(**now).eval()
    expected = saved(X * 3 + 1)
    module.load_state_dict({name: each.clone() for name, each in saved.state_dict().items()})
    assert cosine_similarity(module(X * 3 + 1).flatten(), expected.flatten(), dim=0) > 0.8


def test_a_bench_that_changed_while_the_module_was_closed_is_refused():
    curves = [np.tanh]
    with reservoir(device=ll.Instrument(lambda drive: curves[-1](drive))) as module:
        module(X)
    curves.append(np.sin)
    with pytest.raises(ll.InputError, match="built with a bench whose response"):
        module(X)


def test_a_setting_cannot_be_assigned_and_a_parameter_can():
    module = reservoir()
    for name, value in {"nodes": 20, "device": "rtl", "readout": "every", "steps": 2}.items():
        with pytest.raises(ll.InputError, match=f"{name} cannot be changed"):
            setattr(module, name, value)
    module.readout = nn.Parameter(module.readout * 0)
    assert not module(X).any()
