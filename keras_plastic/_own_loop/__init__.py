"""Compiled steps and calls for a loop of the user's own."""

from keras_plastic._own_loop._call import compile_call
from keras_plastic._own_loop._captures import Captures
from keras_plastic._own_loop._dispatch import run_jax_programs_inline
from keras_plastic._own_loop._step import CompiledStep, compile_step, read_by_a_step
from keras_plastic._own_loop._watch import watch_settings

__all__ = [
    "Captures",
    "CompiledStep",
    "compile_call",
    "compile_step",
    "read_by_a_step",
    "watch_settings",
]

run_jax_programs_inline()
