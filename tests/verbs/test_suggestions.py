"""A first guess at a verb works, or shows the call that does."""

import pickle
import re

import polars as pl
import pytest

import arrowshape as ash
from tests.helpers import images

OWNERS = {
    "a pipeline": ash.Pipeline(),
    "an expression": pl.col("image").tensor,
    "a Series": pl.Series(images()).tensor,
}
each_owner = pytest.mark.parametrize("owner", OWNERS.values(), ids=OWNERS)


@each_owner
@pytest.mark.parametrize(
    ("guess", "working"),
    [
        ("retype(4, 6, 3)", "retype((4, 6, 3))"),
        ("permute(2, 0, 1)", "permute((2, 0, 1))"),
        ("mean('H', 'W')", "mean(('H', 'W'))"),
        ("resize((14, 12))", "resize(H=14, W=12)"),
        ("resize(14, 12, filter='box')", "resize(H=14, W=12, filter='box')"),
        ("center_crop(2)", "center_crop(H=2, W=2)"),
        ("pad(8, 9)", "pad(H=8, W=9)"),
        ("crop((0, 2), (1, 3))", "crop(H=(0, 2), W=(1, 3))"),
        ("crop((0, 2))", "crop(H=(0, 2), W=(0, 2))"),
        ("normalize([1, 2, 3], [4, 5, 6])", "normalize(mean=[1, 2, 3], std=[4, 5, 6])"),
        ("encode('jpeg', 90)", "encode('jpeg', quality=90)"),
    ],
)
def test_too_many_positional_arguments(owner, guess, working):
    with pytest.raises(ash.TensorError, match=re.escape(f"Write {working}")) as error:
        eval(f"owner.{guess}")
    assert isinstance(error.value, TypeError)
    assert eval(f"owner.{working}") is not None


@each_owner
@pytest.mark.parametrize(
    ("guess", "advice"),
    [
        ("retype(dim='HWC')", "no argument 'dim'. Did you mean 'dims'?"),
        ("permute()", "Call it as permute(order)."),
        ("flatten(1)", "Call it as flatten()."),
        ("resize(256)", "resize(shortest=256)"),
    ],
)
def test_other_calls_that_do_not_fit(owner, guess, advice):
    with pytest.raises(ash.TensorError, match=re.escape(advice)):
        eval(f"owner.{guess}")


@each_owner
@pytest.mark.parametrize(
    ("guess", "verb"), [("transpose", "permute"), ("astype", "cast"), ("normalise", "normalize")]
)
def test_another_librarys_name(owner, guess, verb):
    with pytest.raises(AttributeError, match=f"Use {verb}"):
        getattr(owner, guess)
    assert not hasattr(owner, guess)


@pytest.mark.parametrize(
    "column", [pl.col("x"), ash.col("x"), pl.col("x").tensor.flip(0), pl.Series(images())]
)
def test_a_verb_without_the_namespace(column):
    for guess, verb in [("permute", "permute"), ("transpose", "permute"), ("retype", "retype")]:
        with pytest.raises(AttributeError, match=rf"write \.tensor\.{verb}"):
            getattr(column, guess)
    with pytest.raises(AttributeError, match="'nonsense'") as error:
        _ = column.nonsense
    assert "tensor" not in str(error.value).replace("TensorExpr", "")
    assert pickle.loads(pickle.dumps(ash.Pipeline().flip(0))) == ash.Pipeline().flip(0)
