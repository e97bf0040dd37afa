"""Exports PyTorch modules, and compares what they convert to with PyTorch itself."""

import copy

import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from harness import RESOLVERS, Converted, assert_close, run, values
from torch import nn
from torch.utils._pytree import tree_leaves

newer_export = pytest.mark.skipif(torch.__version__ < "2.10", reason="torch 2.9 fails to export it")


class Function(nn.Module):
    """Calls `function` with its layers, if it has any, and then with the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *xs):
        return self.function(*self.layers, *xs)


def floats(*shape, seed=0):
    return torch.from_numpy(values(*shape, seed=seed))


def trained(module):
    """`module` for inference, with norms and gates that are not the identity."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and (tensor.numel() == 1 or tensor.min() == tensor.max()):
            tensor += torch.rand(tensor.shape, generator=generator) * (0.5 if name.endswith("var") else 0.2)
    return module.eval()


def export(folder, module, inputs, dynamic_shapes=None, *, decomposed=False, name="model"):
    module = module if isinstance(module, nn.Module) else Function(module)
    if isinstance(module, Function) and dynamic_shapes:
        dynamic_shapes = (tuple(dynamic_shapes),)
    program = torch.export.export(module, copy.deepcopy(tuple(inputs)), dynamic_shapes=dynamic_shapes)
    torch.export.save(program.run_decompositions() if decomposed else program, folder / f"{name}.pt2")
    return folder / f"{name}.pt2"


def arrays(results):
    return [torch.as_tensor(leaf).detach().numpy().copy() for leaf in tree_leaves(results) if leaf is not None]


def ports(content, key="serving_default"):
    """The names of a signature's inputs and those of its outputs, each in the order of the graph."""
    model = schema.ModelT.InitFromPackedBuf(content)
    (signature,) = (it for it in model.signatureDefs if it.signatureKey.decode() == key)
    graph = model.subgraphs[signature.subgraphIndex]
    return [
        [{port.tensorIndex: port.name.decode() for port in named}[tensor] for tensor in order]
        for named, order in [(signature.inputs, graph.inputs), (signature.outputs, graph.outputs)]
    ]


def caller(content, resolver=OpResolverType.AUTO):
    """A function that calls a signature by position on one interpreter, and so keeps the state."""
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)

    def call(*inputs, key="serving_default"):
        input_names, output_names = ports(content, key)
        outputs = interpreter.get_signature_runner(key)(**dict(zip(input_names, arrays(inputs), strict=True)))
        return [outputs[name] for name in output_names]

    return call


def check(folder, module, *calls, dynamic_shapes=None, decomposed=False, flags=(), **tolerance):
    """Exports with the first call. Then makes all of them in turn on LiteRT, and the first with `run`."""
    path = export(folder, module, calls[0], dynamic_shapes, decomposed=decomposed)
    converted = Converted(path, *flags)
    with torch.no_grad():
        expected = [arrays(module(*copy.deepcopy(inputs))) for inputs in calls]
    found = [(run(folder, path, *arrays(calls[0])).values(), expected[0])]
    for resolver in RESOLVERS:
        call = caller(converted.content, resolver)
        found += zip([call(*inputs) for inputs in calls], expected, strict=True)
    for outputs, wanted in found:
        for output, value in zip(outputs, wanted, strict=True):
            assert_close(output, value, **tolerance)
    return converted
