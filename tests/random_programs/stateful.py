"""SavedModels whose signatures share variables, and some of whose tensors are empty."""

import contextlib
from dataclasses import dataclass

import numpy as np

from .grower import ARITHMETIC, Grower, UnfitError, is_float, narrowed, require
from .tensorflow import Tensorflow
from .writer import Value, listed, literal, type_of


@dataclass
class Variable:
    handle: Value
    initial: np.ndarray
    # What it holds once the ops so far have run.
    array: np.ndarray
    is_exact: bool = True


@dataclass
class Call:
    signature: str
    inputs: dict
    outputs: dict


class Stateful(Grower):
    """Each signature is grown from the state that the one before leaves, so they are called once each, in order."""

    def __init__(self, seed):
        super().__init__(Tensorflow, seed)
        self.variables = []

    def module(self):
        functions, calls = zip(*(self.signature(f"call{at}") for at in range(self.random.randint(1, 3))), strict=True)
        stored = [
            f'"tf_saved_model.global_tensor"() {{sym_name = "{variable.handle.name[1:]}", is_mutable, '
            f"type = {type_of(variable.initial)}, value = {literal(variable.initial)}}} : () -> ()"
            for variable in self.variables
        ]
        text = "\n".join(["module attributes {tf_saved_model.semantics} {", *stored, *functions, "}\n"])
        return text, calls, self.largest

    def signature(self, name):
        self.writer.lines = []
        arguments = [self.writer.argument(self.numbers(self.shape())) for _ in range(self.random.randint(1, 2))]
        self.made = list(arguments)
        wanted = len(arguments) + self.random.randint(3, 10)
        while len(self.made) < wanted:
            with contextlib.suppress(UnfitError):
                self.made.append(self.step(self.random.choice(self.made[-2:] * 4 + self.made)))
        results = [self.framed(x) for x in [self.made[-1], self.random.choice(self.made)]]
        results += [self.read_from(variable) for variable in self.variables if self.random.random() < 0.3]

        def port(prefix, at):
            return f'{{tf_saved_model.index_path = ["{prefix}{at}"]}}'

        header = [f"{x.name}: {x.type} {port('x', at)}" for at, x in enumerate(arguments)]
        for variable in self.variables:
            handle = variable.handle
            header.append(f"{handle.name}: {handle.type} {{tf_saved_model.bound_input = @{handle.name[1:]}}}")
        types = ", ".join(f"{y.type} {port('y', at)}" for at, y in enumerate(results))
        exported = f'attributes {{tf_saved_model.exported_names = ["{name}"]}}'
        end = f"return {listed(results, 'name')} : {listed(results, 'type')}"
        lines = [f"func.func @{name}({', '.join(header)}) -> ({types}) {exported} {{", *self.writer.lines, end, "}"]
        inputs = {f"x{at}": narrowed(x.array) for at, x in enumerate(arguments)}
        return "\n".join(lines), Call(name, inputs, {f"y{at}": narrowed(y.array) for at, y in enumerate(results)})

    def framed(self, x):
        """LiteRT's Python binding cannot return every empty tensor. Padding shows its shape all the same."""
        amounts = [[0, 1]] * len(x.shape)
        return x if x.array.size else self.writer.pad(np.pad(x.array, amounts), x, amounts, 0)

    def shape(self):
        sizes = super().shape()
        if sizes and self.random.random() < 0.15:
            sizes[self.random.randrange(len(sizes))] = 0
        return sizes

    def step(self, x):
        own = [self.read, self.exchange, self.exchange, self.assign, self.assign_in_branch, self.empty]
        return self.random.choice(own)(x) if self.random.random() < 0.35 else super().step(x)

    def empty(self, x):
        axis = self.axis(x)
        starts, steps = [0] * len(x.shape), [1] * len(x.shape)
        stops = [0 if at == axis else size for at, size in enumerate(x.shape)]
        return self.write("slice", x.array[tuple(map(slice, stops))], x, starts, stops, steps)

    def variable_like(self, x):
        require(x.array.size)
        kind = x.array.dtype.kind
        fitting = [held for held in self.variables if (held.array.shape, held.array.dtype.kind) == (x.shape, kind)]
        if fitting and self.random.random() < 0.8:
            return self.random.choice(fitting)
        initial = self.numbers(x.shape, kind)
        handle = Value(f"%state{len(self.variables)}", f"tensor<!tf_type.resource<{type_of(initial)}>>", None)
        self.variables.append(Variable(handle, initial, initial))
        return self.variables[-1]

    def read_from(self, variable):
        value = self.writer.op("tf.ReadVariableOp", [variable.handle], variable.array, ty=type_of(variable.array))
        value.is_exact = variable.is_exact
        return value

    def store(self, variable, x, is_reached=True):
        self.writer.emit("tf.AssignVariableOp", [variable.handle, x], [])
        if is_reached:
            variable.array, variable.is_exact = x.array, x.is_exact

    def read(self, _):
        require(self.variables)
        return self.read_from(self.random.choice(self.variables))

    def assign(self, x):
        self.store(self.variable_like(x), x)
        return x

    def exchange(self, x):
        """Stores `x`, and goes on with what the variable held, perhaps as both operands of an op."""
        variable = self.variable_like(x)
        before = self.read_from(variable)
        self.store(variable, x)
        return self.apply(self.random.choice(list(ARITHMETIC)), before, self.random.choice([before, x]))

    def assign_in_branch(self, x):
        require(is_float(x) and x.is_exact and x.shape)
        variable = self.variable_like(x)
        total = self.reduced("max", x, list(range(len(x.shape))), False)
        condition = self.apply("less", total, self.scalar(2, total))

        def then():
            before = self.read_from(variable)
            self.store(variable, x, condition.array)
            return [before]

        y = variable.array if condition.array else x.array
        regions = [self.writer.region([], arm) for arm in (then, lambda: [x])]
        result = self.writer.op("tf.IfRegion", [condition], y, "is_stateless = false", regions)
        result.is_exact = False
        return result
