"""Small ONNX models, written node by node."""

import onnx
from onnx import helper, numpy_helper


def write_onnx(path, nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` give each port's element type and shape, by its name."""

    def ports(given):
        return [helper.make_tensor_value_info(name, *form) for name, form in given.items()]

    values = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "model", ports(inputs), ports(outputs), values)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path
