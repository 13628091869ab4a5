"""The reset of chosen units, which our methods and a user's share."""

from collections.abc import Mapping

from keras import ops

from keras_plastic._base import checks
from keras_plastic._base.text import listing
from keras_plastic._base.types import Tensor
from keras_plastic.methods._context import Setup, record_reset_units
from keras_plastic.methods._method import Method
from keras_plastic.methods._reset import Reset
from keras_plastic.units import Units
from keras_plastic.units.internal import kernel_share, percent, slices_of


class UnitReset:
    """Gives the units that a method chooses a new start. Make it in `build`, and call it in a hook.

    They get fresh incoming weights, a zero bias, initial normalization entries and zero outgoing
    weights, so they do not affect the output until they have learned. They are counted in the
    variable `method.resets`, which evaluations and reports show as `units_reset`.

    Args:
        method: The one that is being built.
        setup: Its `Setup`. A model with no unit that can be reset is refused.
        zero_moments: Also zero the optimizer's state for the weights that are reset. Adam then
            moves them by several times its rate for a while.
        keep_constants: If a batch norm follows the activation, it turns a dead unit into a
            constant. Move that into the next bias, so that the outputs stay the same.

    Attributes:
        units: A `kp.units.Units` for each activation that can be reset, from the input on.

    Example:

    >>> class ResetAtRandom(kp.methods.Method):
    ...     def build(self, setup):
    ...         self.reset = kp.methods.UnitReset(self, setup)
    ...         self.noise = setup.noise
    ...
    ...     def after_step(self, step):
    ...         units = self.reset.units[-1]
    ...         self.reset({units: self.noise.uniform([units.count]) < 0.01})
    >>> stream = kp.streams.stationary(kp.data.load(), steps_per_task=20)
    >>> result = kp.train(kp.zoo.mlp(), stream, methods=[ResetAtRandom()], verbose=False)
    >>> result.tasks[-1]["units_reset"] > 0
    True
    """

    def __init__(
        self,
        method: Method,
        setup: Setup,
        *,
        zero_moments: bool = False,
        keep_constants: bool = True,
    ) -> None:
        if not (isinstance(method, Method) and isinstance(setup, Setup)):
            raise TypeError(
                "Make it in a method's `build`, as `UnitReset(self, setup)`. "
                f"Received: {type(method).__name__} and {type(setup).__name__}"
            )
        zero_moments = checks.flag("zero_moments", zero_moments)
        self._keep_constants = checks.flag("keep_constants", keep_constants)
        self.units = _resettable_units(setup, type(method).__name__)
        self._resets = {units: Reset(units, setup, zero_moments) for units in self.units}
        self._method = method
        method.reset_metric = "units_reset"
        method.resets = method.state(0, dtype="int")

    def __call__(self, chosen: Mapping[Units, Tensor]) -> None:
        """Reset the chosen units.

        Args:
            chosen: For any of `units`, a boolean tensor with an entry for each unit.
        """
        masks = self._checked(chosen)
        count = self._method.resets
        # Last layer first: a fresh incoming weight must not undo a zeroed outgoing one.
        for units in reversed(self.units):
            if units in masks:
                if self._keep_constants:
                    self._resets[units].keep_constants(masks[units])
                self._resets[units](masks[units])
                count.assign_add(ops.sum(ops.cast(masks[units], count.dtype)))

    def _checked(self, chosen: Mapping[Units, Tensor]) -> dict[Units, Tensor]:
        if not isinstance(chosen, Mapping) or any(units not in self._resets for units in chosen):
            raise ValueError(
                "A UnitReset takes a dict whose keys are among its `units`. "
                f"Received: {checks.shown(chosen)}"
            )
        masks = {units: ops.convert_to_tensor(mask) for units, mask in chosen.items()}
        for units, mask in masks.items():
            if ops.dtype(mask) != "bool" or tuple(mask.shape) != (units.count,):
                raise ValueError(
                    f"Choose the units of {units.name} with booleans of the shape "
                    f"({units.count},). Received: {ops.dtype(mask)} of {tuple(mask.shape)}"
                )
        return masks


def _resettable_units(setup: Setup, name: str) -> list[Units]:
    """Return the units that can be reset, and tell the user of any that cannot.

    A model that has none is refused, since the method of that name would silently do nothing.
    """
    unit_map = setup.units
    reachable = unit_map.reachable
    if not reachable:
        reasons = (
            str(unit_map) if unit_map.skipped or unit_map.layers else "It has no hidden layer."
        )
        raise ValueError(f"{name} finds no units to reset in the model.\n{reasons}")
    record_reset_units(setup, reachable)
    weights = [slices.variable for units in reachable for slices in slices_of(units)]
    share = kernel_share(setup.model, weights)
    if share < 1 or len(reachable) < len(unit_map.layers):
        left_out = f", but not in {listing(unit_map.skipped)}" if unit_map.skipped else ""
        setup.notes.append(
            f"{name} resets {len(reachable)} of {len(unit_map.layers)} hidden activations, with "
            f"{percent(share)} of the kernels' weights{left_out}. "
            "`print(kp.units.unit_map(model))` says why."
        )
    return reachable
