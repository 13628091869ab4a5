import functools

import keras
import pytest
from helpers import small_mlp

import keras_plastic as kp
from keras_plastic import methods, regularizers

NO_METHODS = {"Method", "Setup", "Step", "TaskData", "UnitReset", "attach"}
ON_AND_OFF = [
    (methods.AGEM(12), None),
    (methods.CChain(), methods.CChain(0)),
    (methods.ERACE(12), None),
    (methods.EWC(1, examples=9), methods.EWC(0, examples=1)),
    (methods.ICaRL(12), None),
    (methods.Joint(), None),
    (methods.LwF(), methods.LwF(0)),
    (methods.SI(), methods.SI(0)),
    (methods.ContinualBackprop(0.1, maturity=2, utility="adaptable"), methods.ContinualBackprop(0)),
    (methods.DASH(), methods.DASH(1)),
    (methods.DarkReplay(12), methods.DarkReplay(12, alpha=0, beta=0)),
    (methods.FIRE(), None),
    (methods.FreshNetwork(), None),
    (methods.HareAndTortoise(4, momentum=0.5), methods.HareAndTortoise(4, momentum=0)),
    (methods.NormalizeAndProject(), None),
    (methods.ReDo(0.9, period=4, examples=20), methods.ReDo(0, period=1, examples=1)),
    (methods.Replay(12), None),
    (methods.ResetOptimizer(), None),
    (methods.SelectiveReinitialization(period=3), methods.SelectiveReinitialization(0, period=1)),
    (
        methods.SelfNormalizedResets(0.9, patience=1),
        methods.SelfNormalizedResets(patience=10**6),
    ),
    (methods.ShrinkAndPerturb(0.99, 0.01), methods.ShrinkAndPerturb(1, 0)),
    (methods.StreamingEWC(5), methods.StreamingEWC(0)),
    (methods.TRAC(0.02), None),
    (methods.UPGD(), methods.UPGD(0, weight_decay=0, protection=0)),
    (methods.WeightCap(0.5), methods.WeightCap(1e6)),
    (methods.WeightClipping(0.5), methods.WeightClipping(1e6)),
    (methods.ZeroHead(), None),
    (regularizers.L2Init(0.1), regularizers.L2Init(0)),
    (regularizers.Parseval(0.01), regularizers.Parseval(0)),
    (regularizers.Spectral(0.01), regularizers.Spectral(0)),
    (regularizers.Wasserstein(0.1), regularizers.Wasserstein(0)),
]


def case(on, off):
    name = type(on).__name__
    return pytest.param(on, off, id=name, marks=() if name == "Replay" else pytest.mark.slow)


@pytest.mark.parametrize(("on", "off"), [case(*row) for row in ON_AND_OFF])
def test_conformance(on, off):
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(on))
    assert repr(copy) == repr(on)
    # At a threshold of 0 ReDo looks at every step, and finds nothing only if no unit can die.
    model = functools.partial(small_mlp, activation="sin") if isinstance(on, methods.ReDo) else None
    kp.testing.check_method(on, off=off, model=model)


def test_every_method_has_a_row():
    public = {*methods.__all__, *regularizers.__all__} - NO_METHODS
    assert public == {type(on).__name__ for on, _ in ON_AND_OFF}


class CountsInPython(methods.Method):
    def build(self, setup):
        self.bias, self.steps = setup.parameters[-1].variable, 0

    def after_step(self, step):
        self.steps += 1
        self.bias.assign(self.bias + 0.01 * self.steps)


class HidesState(methods.Method):
    def build(self, setup):
        steps, bias = self.state(0.0), setup.parameters[-1].variable
        self.after_step = lambda _: bias.assign_add(0.01 * steps.assign_add(1.0) + 0 * bias)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A hook of CountsInPython")
@pytest.mark.parametrize(
    ("on", "off", "fault"),
    [
        (methods.Method(), None, "changes nothing"),
        (methods.ZeroHead(), methods.ZeroHead(), "is not the baseline"),
        (CountsInPython(), None, "Eager and compiled training differ"),
        pytest.param(HidesState(), None, "resumed run differs", marks=pytest.mark.tensorflow),
    ],
)
def test_the_check_finds_faults(on, off, fault):
    with pytest.raises(AssertionError, match=fault):
        kp.testing.check_method(on, off=off, model=small_mlp)
