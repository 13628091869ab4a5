"""Telling whether two TensorFlow functions compute the same, whatever their nodes are called."""

import hashlib
from typing import Any

_ONLY_NAMES = ("_class", "_gradient_op_type", "_user_specified_name")


def graph_digest(concrete: Any) -> str:
    library = {one.signature.name: one for one in concrete.graph.as_graph_def().library.function}
    return _digest(concrete.function_def, library)


def _digest(function: Any, library: dict[str, Any]) -> str:
    signature = function.signature
    parts = [*signature.input_arg, *function.node_def]
    places = {part.name: place for place, part in enumerate(parts)}

    def source(reference: str) -> tuple[bool, int, str]:
        """A reference is "node:output", or "^node" if it only has to run first."""
        name, _, output = reference.removeprefix("^").partition(":")
        return reference.startswith("^"), places[name], output

    def value(attribute: Any) -> Any:
        if called := [attribute.func] if attribute.HasField("func") else attribute.list.func:
            return [(_digest(library[one.name], library), values(one.attr)) for one in called]
        return hashlib.sha256(attribute.SerializeToString(deterministic=True)).digest()

    def values(attributes: Any) -> list[Any]:
        return [(k, value(attributes[k])) for k in sorted(attributes) if k not in _ONLY_NAMES]

    def described(node: Any) -> tuple[Any, ...]:
        sources = [source(reference) for reference in node.input]
        data, order = [s for s in sources if not s[0]], sorted(s for s in sources if s[0])
        return node.op, node.device, data, order, values(node.attr)

    description = (
        [argument.type for argument in signature.input_arg],
        [described(node) for node in function.node_def],
        [source(function.ret[output.name]) for output in signature.output_arg],
        sorted(source(name) for name in function.control_ret.values()),
    )
    return hashlib.sha256(repr(description).encode()).hexdigest()
