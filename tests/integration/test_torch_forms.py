"""PyTorch modules as they are deployed, against the plain module called on each row alone."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import arrowshape as ash

ROWS = np.random.default_rng(0).normal(size=(7, 5, 4)).astype("f4")
SAMPLE = (torch.from_numpy(ROWS[:3]),)
FORMS = {
    "plain": lambda module: module,
    "traced": lambda module: torch.jit.trace(module, SAMPLE, check_trace=False),
    "scripted": torch.jit.script,
    "frozen": lambda module: torch.jit.freeze(torch.jit.script(module)),
    "compiled": lambda module: torch.compile(module, backend="eager"),
    "program": lambda module: torch.export.export(
        module, SAMPLE, dynamic_shapes=({0: torch.export.Dim.AUTO},)
    ),
    "exported for three rows": lambda module: torch.export.export(module, SAMPLE).module(),
}
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.GRU(4, 3)

    def forward(self, x):
        return self.layer(x)[0]


class Centred(nn.Module):
    def forward(self, x):
        return (x - x.mean(0))[..., :3]


def alone(module, rows):
    return np.stack([module(torch.from_numpy(row[None]))[0].detach().numpy() for row in rows])


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(6, 3))


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float32", (5, 3))])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_scores_as_the_module_does(form, returns):
    module = layers().eval()
    scored = ash.predict(ROWS.astype("f8"), FORMS[form](module), returns=returns)
    np.testing.assert_allclose(scored, alone(module, ROWS), atol=1e-6)


@pytest.mark.parametrize("form", ["traced", "program"])
def test_a_module_that_was_captured_while_training_is_refused(form):
    captured = FORMS[form](layers())
    with pytest.raises(ash.TensorError, match="training mode"):
        ash.predict(ROWS, captured.eval() if form == "traced" else captured)


@pytest.mark.parametrize("kind", [TimeFirst, Centred])
@pytest.mark.parametrize("form", [form for form in FORMS if form != "program"])
def test_rows_that_mix_are_found_in_every_form(form, kind):
    with pytest.raises(ash.TensorError, match="change each other's results"):
        ash.predict(ROWS, FORMS[form](kind().eval()))


@pytest.mark.parametrize("form", ["plain", "traced"])
def test_with_returns_real_rows_show_that_they_mix(form):
    with pytest.raises(ash.TensorError, match="change each other's results"):
        ash.predict(
            ROWS, FORMS[form](TimeFirst().eval()), returns=ash.TensorSpec("float32", (5, 3))
        )


@pytest.mark.parametrize("form", ["plain", "traced", "scripted"])
def test_rows_never_share_a_quantisation_scale(form):
    with warnings.catch_warnings(action="ignore"):
        module = torch.ao.quantization.quantize_dynamic(layers().eval()).eval()
    loud = ROWS * np.float32([1000, *[1] * 6])[:, None, None]
    np.testing.assert_allclose(ash.predict(loud, FORMS[form](module)), alone(module, loud), 1e-5)


@pytest.mark.parametrize("returns", [None, ash.TensorSpec("float64", (5, 2))])
def test_a_module_of_buffers_alone_gets_their_type(returns):
    class Projects(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weights", torch.ones(4, 2, dtype=torch.float64))

        def forward(self, x):
            return x @ self.weights

    scored = ash.predict(ROWS, Projects().eval(), returns=returns)
    np.testing.assert_allclose(scored, ROWS @ np.ones((4, 2)))


def test_unsigned_tokens_reach_an_embedding_without_a_trial():
    table, tokens = nn.Embedding(9, 2).eval(), np.uint32([[1, 8, 3]])
    scored = ash.predict(tokens, table, returns=ash.TensorSpec("float32", (3, 2)))
    np.testing.assert_array_equal(scored, alone(table, tokens.astype("i8")))
