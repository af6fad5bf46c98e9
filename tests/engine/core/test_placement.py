from featherweight.engine.core.graph import Graph, Layer, Node, Role
from featherweight.engine.core.placement import place

ROLES = {"relu": Role.CLAMP, "pool": Role.SELECT, "add": Role.MIX, "norm": Role.OTHER}


def graph_of(*lines):
    """Each line is "kind output input...". The last output is the graph's."""
    nodes, layers = [], {}
    for kind, output, *inputs in map(str.split, lines):
        nodes.append(Node(output, ROLES.get(kind, Role.LAYER), tuple(inputs), (output,)))
        if kind not in ROLES:
            layers[output] = Layer(output, kind, kind, inputs[0], (1, 1, 1), None, None, ("static", "float"))
    return Graph(tuple(nodes), layers, nodes[-1].outputs)


RESIDUAL = graph_of("conv a x", "relu r a", "pool p r", "conv b p", "add s b p", "relu t s", "conv c t")


def test_a_residual_block_stays_in_integers_with_one_quantizer_per_tensor():
    placement = place(RESIDUAL, {"a", "b", "c"})
    assert placement.quantizer == {"x": "x", "r": "r", "p": "r", "b": "b", "t": "t", "c": "c"}
    assert placement.integer_nodes == {"a", "p", "b", "s", "c"}


def test_an_add_after_a_float_layer_stays_in_float():
    placement = place(RESIDUAL, {"a", "c"})
    assert placement.integer_nodes == {"a", "c"}
    assert set(placement.quantizer) == {"x", "r", "t", "c"}


def test_nodes_that_lead_to_no_integer_layer_stay_in_float():
    assert place(RESIDUAL, {"a", "b"}).integer_nodes == {"a", "p", "b"}


def test_a_transformer_has_only_the_inputs_of_its_products_quantized():
    graph = graph_of("norm n x", "linear up n", "relu r up", "linear down r", "add s down n", "linear y s")
    placement = place(graph, {"up", "down", "y"})
    assert set(placement.quantizer) == {"n", "r", "s"}
    assert not placement.integer_outputs
    assert placement.integer_nodes == {"up", "down", "y"}


def test_a_clamp_is_not_absorbed_if_its_input_has_another_reader():
    assert "a" in place(graph_of("conv a x", "relu r a", "add y r a"), {"a"}).integer_outputs
