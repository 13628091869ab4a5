"""Methods that act on a model as it trains, inside the compiled step."""

from keras_plastic.methods._agem import AGEM
from keras_plastic.methods._c_chain import CChain
from keras_plastic.methods._context import Setup, Step, TaskData
from keras_plastic.methods._continual_backprop import ContinualBackprop
from keras_plastic.methods._controls import FreshNetwork, Joint, ResetOptimizer, ZeroHead
from keras_plastic.methods._dark_replay import DarkReplay
from keras_plastic.methods._dash import DASH
from keras_plastic.methods._er_ace import ERACE
from keras_plastic.methods._ewc import EWC
from keras_plastic.methods._fire import FIRE
from keras_plastic.methods._hare_and_tortoise import HareAndTortoise
from keras_plastic.methods._icarl import ICaRL
from keras_plastic.methods._lwf import LwF
from keras_plastic.methods._method import Method
from keras_plastic.methods._normalize_and_project import NormalizeAndProject
from keras_plastic.methods._redo import ReDo
from keras_plastic.methods._replay import Replay
from keras_plastic.methods._selective_reinitialization import SelectiveReinitialization
from keras_plastic.methods._self_normalized_resets import SelfNormalizedResets
from keras_plastic.methods._shrink_and_perturb import ShrinkAndPerturb
from keras_plastic.methods._streaming_ewc import StreamingEWC
from keras_plastic.methods._synaptic_intelligence import SI
from keras_plastic.methods._trac import TRAC
from keras_plastic.methods._unit_reset import UnitReset
from keras_plastic.methods._upgd import UPGD
from keras_plastic.methods._weight_cap import WeightCap
from keras_plastic.methods._weight_clipping import WeightClipping

__all__ = [
    "AGEM",
    "DASH",
    "ERACE",
    "EWC",
    "FIRE",
    "SI",
    "TRAC",
    "UPGD",
    "CChain",
    "ContinualBackprop",
    "DarkReplay",
    "FreshNetwork",
    "HareAndTortoise",
    "ICaRL",
    "Joint",
    "LwF",
    "Method",
    "NormalizeAndProject",
    "ReDo",
    "Replay",
    "ResetOptimizer",
    "SelectiveReinitialization",
    "SelfNormalizedResets",
    "Setup",
    "ShrinkAndPerturb",
    "Step",
    "StreamingEWC",
    "TaskData",
    "UnitReset",
    "WeightCap",
    "WeightClipping",
    "ZeroHead",
]
