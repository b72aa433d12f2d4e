"""The torch heads under what torch does to modules: casts, default devices, and averaged copies."""

import copy
import io

import pytest
import torch
from oracles import linear
from torch.optim import swa_utils
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from torch_compat.test_time import AdaptiveBayesianHead, RecursiveBayesianHead

X, Y = linear(40, 3, 2)
HEADS = {
    "plain": lambda: RecursiveBayesianHead(3, 2),
    "tuned radial": lambda: RecursiveBayesianHead(3, 2, auto_noise=True, rbf_centers=5),
    "adaptive": lambda: AdaptiveBayesianHead(3, 2),
}


@pytest.fixture(params=HEADS)
def make(request):
    return HEADS[request.param]


def answers(head):
    torch.manual_seed(0)
    head.partial_fit(X, Y).partial_fit(X[:1].tolist(), Y[:1].tolist())
    again = copy.deepcopy(head)
    again.load_state_dict(head.state_dict())
    return [again.predictive_batch(X).std, head.predict(X[:1], return_std=True)["std"]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_state_dict_cast_to_half_is_refused(make, dtype):
    saved = {name: value.to(dtype) for name, value in make().fit(X, Y).state_dict().items()}
    with pytest.raises(RuntimeError, match="Cast the module and not its state_dict"):
        make().load_state_dict(saved)


def test_another_default_device_changes_nothing(make):
    expected = answers(make())
    head = make()
    with torch.device("meta"):
        assert_close(answers(head), expected)
        built = make()
    assert_close(answers(built.to_empty(device="cpu")), expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_buffers": True},
        {"use_buffers": True, "multi_avg_fn": swa_utils.get_ema_multi_avg_fn()},
    ],
)
def test_an_averaged_model_takes_the_latest_head(make, options):
    model = torch.nn.ModuleDict({"net": torch.nn.Linear(3, 3), "head": make()})
    averaged = swa_utils.AveragedModel(model, **options)
    for rows in slice(20), slice(20, 40):
        model["head"].partial_fit(X[rows], Y[rows])
        averaged.update_parameters(model)
        assert_close(averaged.module["head"].predict(X), model["head"].predict(X))
    torch.save(averaged.module, io.BytesIO())


def test_no_call_changes_a_device_and_a_dtype_at_once():
    class Watch(TorchFunctionMode):
        """On Apple's GPUs, such a call fails if either dtype is float64."""

        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.to:
                assert len(args) == 2
                assert not isinstance(args[1], torch.Tensor)
            return func(*args, **(kwargs or {}))

    head = RecursiveBayesianHead(3, 2).fit(X, Y)
    with Watch():
        assert head.sample_weights(2).dtype == head.sample_functions(X).dtype == torch.float32
