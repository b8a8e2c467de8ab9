"""Models with varying sizes, of kinds that ONNX's own node tests lack. One graph serves each."""

import numpy
from onnx_support import Program, floats, integers

AT_LEAST_4 = ((2, 9, 6), (1, 4, 4), (3, 16, 11))

SHAPES = {
    "flatten by shape arithmetic": Program("""
        g (float[b, n, m] x) => (float[?, ?] y) <int64[1] a = {0}, int64[1] rest = {-1}> {
            s = Shape(x)  first = Gather(s, a)  t = Concat<axis = 0>(first, rest)  y = Reshape(x, t)
        }"""),
    "expand as PyTorch exports it": Program("""
        g (float[b, 1, n] x, float[m] z) => (float[?, ?, ?] y)
            <int64[1] any = {-1}, int64 minus = {-1}, int64[3] ones = {1, 1, 1}> {
            s = Shape(z)  t = Concat<axis = 0>(any, s, any)  free = Equal(t, minus)
            u = Where(free, ones, t)  y = Expand(x, u)
        }"""),
    "a mask from the shape": Program("""
        g (float[b, n] x) => (float[?, ?] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
            s = Shape(x)  n = Gather(s, one)  half = Div(n, two)  r = Range(zero, n, one)
            m = Less(r, half)  f = Cast<to = 1>(m)  y = Mul(x, f)
        }"""),
    "sizes by way of floats": Program("""
        g (float[n] x) => (float[?] y) <float three = {3}, float half = {1.5}> {
            s = Shape(x)  f = Cast<to = 1>(s)  q = Div(f, three)  c = Ceil(q)  p = Mul(c, half)
            t = Cast<to = 7>(p)  y = ConstantOfShape<value = float[1] {2}>(t)
        }"""),
    "slices to each kind of open end": Program("""
        g (float[b, n, m] x) => (float[?, ?, ?] y, float[?, ?, ?] z)
            <int64[2] from = {-3, 1}, int64[2] to = {2147483647, 9223372036854775807},
             int64[2] axes = {1, 2}, int64[2] steps = {2, 1}, int64[2] last = {-1, 4},
             int64[2] back = {-9223372036854775807, 0}, int64[2] down = {-1, -2}> {
            y = Slice(x, from, to, axes, steps)  z = Slice(x, last, back, axes, down)
        }"""),
    "early attributes": Program(
        """g (float[b, n, 6] x) => (float[?, ?, ?] y, float[?, ?, ?] z) {
            s = Slice<starts = [1], ends = [1000], axes = [2]>(x)
            p = Pad<pads = [0, 1, 0, 0, 0, 2], value = 1.5>(s)  c = Clip<min = -0.5>(p)
            y, t = Split<axis = 2, split = [3, 4]>(c)  u = Unsqueeze<axes = [0]>(t)
            v = Squeeze<axes = [0]>(u)  z = Softmax(v)
        }""",
        opset=9,
    ),
    "unnamed sizes that meet": Program("""
        g (float[b, n] x, float[b, n] z) => (float[?, ?] y) {
            t = Transpose(z)  p = MatMul(x, t)  c = Concat<axis = 1>(p, x)  y = Relu(c)
        }"""),
    "pads in each mode": Program(
        """g (float[b, 2, n, m] x) => (float[?, ?, ?, ?] y)
            <int64[8] p = {0, 0, 1, 2, 0, 0, 3, 0}> {
            r = Pad<mode = "reflect">(x, p)  e = Pad<mode = "edge">(r, p)
            y = Pad<mode = "wrap">(e, p)
        }""",
        opset=19,
        sizes=AT_LEAST_4,
    ),
    "einsum": Program("""
        g (float[b, n, m] x, float[b, m, m] z) => (float[?, ?] y) {
            y = Einsum<equation = "...ij,...jj,...jk->...i">(x, z, z)
        }"""),
    "sequences": Program("""
        g (float[b, 3] x) => (float[?, ?] y, int64 n) <int64 at = {1}> {
            s = SplitToSequence<axis = 1, keepdims = 0>(x)  t = SequenceErase(s, at)
            u = SequenceAt(s, at)  v = Neg(u)  w = SequenceInsert(t, v)  n = SequenceLength(w)
            y = ConcatFromSequence<axis = 0, new_axis = 1>(w)
        }"""),
    "slices with open ends as inputs": Program(
        """g (float[n] x, int64[1] low, int64[1] high) => (float[?] y, float[?] z, float[?] w)
            <int64[1] axis = {0}, int64[1] back = {-1}, int64[1] most = {9223372036854775807}> {
            y = Slice(x, low, high)  z = Slice(x, high, low, axis, back)
            w = Slice(x, back, most, axis, back)
        }""",
        inputs={"low": lambda n: [-(2**63)], "high": lambda n: [2**63 - 1]},
    ),
    "an empty part of another shape": Program(
        "g (float[b, n] x) => (float[?, ?] y) { y = Concat<axis = 0>(none, x) }",
        weights={"none": floats(0, 0)},
    ),
    "a cache that starts empty": Program(
        """g (float[b, n, 4] x, float[b, m, 4] past) => (float[?, ?, 4] y) {
            all = Concat<axis = 1>(past, x)  y = Softmax<axis = 1>(all)
        }""",
        sizes=((2, 5, 0), (1, 1, 7)),
    ),
    "means of large integers and of nothing": Program(
        """g (int32[n] x, float[n] z) => (int32[1] mean, int32[1] norm, float[1] nothing)
            <int32 large = {200000000}, float high = {99}> {
            p = Mul(x, large)  mean = ReduceMean(p)  norm = ReduceL2(x)
            m = Greater(z, high)  none = Compress(z, m)  nothing = ReduceMean(none)
        }""",
        sizes=((16,), (1,)),
    ),
    "local functions": Program("""
        g (float[b, n] x) => (float[?, ?] y) { t = local.Twice<slope = 0.3>(x)  y = local.Once(t) }
        <domain: "local", opset_import: ["" : 18]>
        Once <slope: float = 0.7> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope> (x) => (y) { t = local.Once<slope: float = @slope>(x)  y = local.Once(t) }
        """),
}

SIZES_FROM_DATA = {
    "a mask reads and writes": Program("""
        g (float[b, n] x) => (float[?, ?] y, float[?] picked) <float zero = {0}> {
            m = Greater(x, zero)  i = NonZero(m)  t = Transpose(i)  picked = GatherND(x, t)
            j = NonZero(m)  u = Transpose(j)  e = Exp(picked)  y = ScatterND(x, u, e)
        }"""),
    "a length from the data": Program("""
        g (int64[b] lengths) => (bool[?, ?] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] axis = {1}> {
            most = ReduceMax<keepdims = 0>(lengths)  r = Range(zero, most, one)
            c = Unsqueeze(lengths, axis)  y = Less(r, c)
        }"""),
    "counts that broadcast": Program("""
        g (float[n] x) => (float[?] y) <float low = {-9}> {
            all = Greater(x, low)  top = ReduceMax(x)  best = Equal(x, top)
            a = Compress(x, all)  b = Compress(x, best)  y = Sub(a, b)
        }"""),
    "all against the first and the last": Program("""
        g (float[n] x) => (float[?] y)
            <float low = {-9}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1},
             int64[1] end = {999}> {
            m = Greater(x, low)  p = Compress(x, m)  first = Slice(p, zero, one)
            last = Slice(p, back, end)  d = Sub(p, first)  y = Mul(last, d)
        }"""),
    "a position that is an input": Program(
        """g (float[b, n] x, int64[1] at) => (float[?, ?] y, float[?, ?] v, int64[?, ?] i)
            <int64[1] end = {99}, int64[1] axis = {1}> {
            y = Slice(x, at, end, axis)  v, i = TopK(x, at)
        }""",
        inputs={"at": lambda b, n: [n // 2 + 1]},
    ),
    "suppression": Program("""
        g (float[b, n, 4] boxes, float[b, m, n] scores) => (int64[?, 3] y)
            <int64[1] most = {3}, float[1] overlap = {0.1}, float[1] least = {-0.2}> {
            y = NonMaxSuppression(boxes, scores, most, overlap, least)
        }"""),
}

CONTROL_FLOW = {
    "a branch on the data": Program("""
        g (float[b, n] x) => (float[?, ?] y) <float zero = {0}> {
            s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
            y = If(c) <then_branch = t () => (float[?, ?] r) { r = Concat<axis = 1>(x, x) },
                       else_branch = e () => (float[?, ?] r) { r = Transpose(x) }>
        }"""),
    "a branch on a size": Program("""
        g (float[b, n] x) => (float[?, ?] y) <int64[1] one = {1}> {
            s = Shape<end = 1>(x)  c = Equal(s, one)
            y = If(c) <then_branch = t () => (float[?, ?] r) { r = Neg(x) },
                       else_branch = e () => (float[?, ?] r) { r = Softmax<axis = 0>(x) }>
        }"""),
    "branches that guard an index and a divisor": Program("""
        g (float[n] x) => (float[?] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2},
            float[2] table = {5, 6}> {
            n = Size(x)  c = Equal(n, two)
            y = If(c) <then_branch = t () => (float[?] r) {
                places = Range(zero, n, one)  all = Gather(table, places)  last = Sub(n, one)
                end = Gather(table, last)  q = Div(two, last)  f = Cast<to = 1>(q)
                r = Sum(all, end, f)
            }, else_branch = e () => (float[?] r) { r = Neg(x) }>
        }"""),
    "a shape that a branch chooses": Program(
        """
        g (float[b, 6] x) => (float[?, ?] y)
            <float zero = {0}, int64[2] p = {-1, 3}, int64[2] q = {0, -1}> {
            s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
            shape = If(c) <then_branch = t () => (int64[2] r) { r = Identity(p) },
                           else_branch = e () => (int64[2] r) { r = Identity(q) }>
            y = Reshape(x, shape)
        }""",
        sizes=tuple((b,) for b in range(1, 7)),
    ),
    "a loop over time, as Keras exports it": Program(
        """g (float[n, b, 4] x) => (float[?, 4] last, float[?, ?, 4] all, int64 end)
            <int64 zero = {0}, int64 one = {1}> {
            s = Shape(x)  n = Gather(s, zero)  first = Gather(x, zero)  go = Less(zero, n)
            end, last, limit, same, all = Loop("", go, zero, first, n, w) <body = step (
                int64 i, bool c, int64 t, float[?, 4] h, int64 l, float[4, 4] v
            ) => (bool again, int64 u, float[?, 4] k, int64 l2, float[4, 4] v2, float[?, 4] row) {
                now = Gather(x, t)  p = MatMul(h, v)  own = MatMul(now, v)  q = Add(p, own)
                k = Tanh(q)  u = Add(t, one)  f = Cast<to = 1>(u)  g = Cast<to = 1>(l)
                again = Less(f, g)  l2 = Identity(l)  v2 = Identity(v)  row = Identity(k)
            }>
        }""",
        weights={"w": floats(4, 4)},
    ),
    "a loop until the data says": Program("""
        g (float[b] x) => (float[?] last, float[?] all) <bool go = {1}, float limit = {40}> {
            a = Abs(x)
            last, all = Loop("", go, a) <body = step (int64 i, bool c, float[?] h) => (
                bool again, float[?] k, float total
            ) { k = Add(h, h)  total = ReduceSum<keepdims = 0>(k)  again = Less(total, limit) }>
        }"""),
    "a loop that may end early": Program("""
        g (float[n] x) => (float[?] all) <bool go = {1}, float limit = {0.5}> {
            n = Size(x)
            all = Loop(n, go) <body = step (int64 i, bool c) => (bool again, float now) {
                now = Gather(x, i)  again = Less(now, limit)
            }>
        }"""),
    "a loop whose value grows": Program("""
        g (float[b] x) => (float[?] y) <int64 three = {3}, bool go = {1}> {
            y = Loop(three, go, x) <body = step (int64 i, bool c, float[?] h) => (
                bool d, float[?] k
            ) { d = Identity(c)  e = Sin(h)  k = Concat<axis = 0>(h, e) }>
        }"""),
    "a loop with its limit as an input": Program(
        """g (float[n] x, int64 most) => (float[?] last, float[?, ?] all)
            <bool go = {1}, float limit = {40}> {
            a = Abs(x)
            last, all = Loop(most, go, a) <body = step (int64 i, bool c, float[?] h) => (
                bool again, float[?] k, float[?] row
            ) {
                k = Add(h, h)  row = Neg(k)  total = ReduceSum<keepdims = 0>(k)
                again = Less(total, limit)
            }>
        }""",
        inputs={"most": lambda n: [2, 2**31 - 1, 2**63 - 1][n - 1]},
    ),
    "a loop that appends in each of its steps": Program(
        """
        g (float[n, b] x) => (float[?, ?] y) <bool go = {1}, int64 zero = {0}> {
            s = Shape(x)  n = Gather(s, zero)
            y = Loop(n, go, x) <body = step (int64 i, bool c, float[?, ?] h) => (
                bool d, float[?, ?] k
            ) { d = Identity(c)  m = ReduceMean<axes = [0]>(h)  k = Concat<axis = 0>(m, h, m) }>
        }""",
        opset=13,
    ),
    "a loop that appends until the data says": Program(
        """g (float[n] x, float limit) => (float[?] y, float[?] totals)
            <bool go = {1}, float[1] one = {1}> {
            y, totals = Loop("", go, x) <body = step (int64 i, bool c, float[?] h) => (
                bool again, float[?] k, float total
            ) {
                k = Concat<axis = 0>(h, one)  total = ReduceSum<keepdims = 0>(k)
                again = Less(total, limit)
            }>
        }""",
        inputs={"limit": lambda n: 10**n / 3},
    ),
    "a loop that adds up a size that grows": Program(
        """
        g (float[n] x) => (float[?] y, int64 total)
            <bool go = {1}, int64 zero = {0}, float[1] one = {1}> {
            n = Size(x)
            y, total = Loop(n, go, one, zero) <body = step (
                int64 i, bool c, float[?] h, int64 t
            ) => (bool d, float[?] k, int64 u) {
                d = Identity(c)  k = Concat<axis = 0>(h, h)  s = Size(h)  u = Add(t, s)
            }>
        }""",
        sizes=((1,), (3,), (12,)),
    ),
    "a loop that gathers and filters": Program(
        """
        g (float[n, b] x) => (float[?] found, float[?] left) <bool go = {1}, int64 zero = {0},
            float[0] none = {}, float low = {-0.5}> {
            s = Shape(x)  n = Gather(s, zero)  first = Gather(x, zero)
            found, left = Loop(n, go, none, first) <body = step (
                int64 i, bool c, float[?] all, float[?] h
            ) => (bool d, float[?] more, float[?] k) {
                d = Identity(c)  row = Gather(x, i)  m = Greater(row, low)  p = Compress(row, m)
                more = Concat<axis = 0>(all, p)
                g = Add(h, low)  kept = Greater(g, low)  k = Compress(g, kept)
            }>
        }""",
        sizes=((1, 1), (2, 30), (9, 40)),
    ),
    "a loop that fills a sequence": Program("""
        g (float[b, 3] x) => (float[?, ?] y) <int64 three = {3}, bool go = {1}> {
            none = SequenceEmpty()
            all = Loop(three, go, none) <body = step (int64 i, bool c, seq(float) s) => (
                bool d, seq(float) t
            ) { d = Identity(c)  column = Gather<axis = 1>(x, i)  t = SequenceInsert(s, column) }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
        }"""),
    "a branch in a scan": Program("""
        g (float[b] h, float[b, n] x) => (float[?] last, float[?, ?] all) <float zero = {0}> {
            last, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [1],
                body = step (float[?] s, float[?] now) => (float[?] t, float[?] row) {
                    top = ReduceMax<keepdims = 0>(now)  c = Greater(top, zero)
                    t = If(c) <then_branch = a () => (float[?] r) { r = Add(s, now) },
                               else_branch = b () => (float[?] r) { r = Identity(s) }>
                    row = Neg(t)
                }>
        }"""),
}


def image_program(node, opset=18, **weights):
    text = f"g (float[b, 4, n, m] x) => (float[?, ?, ?, ?] y) {{ {node} }}"
    return Program(text, opset, weights, sizes=AT_LEAST_4)


def resizing(attributes, *scales):
    node = f'y = Resize<{attributes}>(x, "", s)'
    return image_program(node, s=numpy.array([1, 1, *scales], "float32"))


def recurrent(kind, gates, attributes):
    return Program(
        f"""g (float[n, b, 3] x, int32[b] lengths) => (float[?, ?, ?, ?] y, float[?, ?, ?] h) {{
            y, h = {kind}<hidden_size = 5, direction = "bidirectional", {attributes}>
                (x, w, r, c, lengths)
        }}""",
        weights={
            "w": floats(2, 5 * gates, 3),
            "r": floats(2, 5 * gates, 5),
            "c": floats(2, 10 * gates),
        },
        inputs={"lengths": lambda n, b: numpy.arange(n, n + b) % (n + 1)},
    )


LAYERS = {
    "a convolution that keeps the size": image_program(
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3], group = 2>(x, w)', w=floats(6, 2, 4, 3)
    ),
    "uneven padding": image_program(
        """t = Conv<pads = [0, 2, 1, 0]>(x, w)
        y = MaxPool<kernel_shape = [2, 3], pads = [0, 1, 1, 2]>(t)""",
        w=floats(5, 4, 3, 3),
    ),
    "a transposed convolution": image_program(
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 0]>(x, w)",
        w=floats(4, 3, 3, 4),
    ),
    "an average pool that overhangs": image_program(
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 0, 1, 1],"
        "ceil_mode = 1, count_include_pad = 1>(x)",
        opset=19,
    ),
    "pools that keep the size": image_program(
        """t = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 1]>(x)
        y = AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [2, 4], strides = [1, 3]>(t)"""
    ),
    "a group norm as PyTorch exports it": image_program(
        """r = Reshape(x, groups)  t = InstanceNormalization(r, gain, shift)  s = Shape(x)
        y = Reshape(t, s)""",
        groups=numpy.array([0, 2, -1]),
        gain=floats(2),
        shift=floats(2) + 1,
    ),
    "repeating pixels": resizing(
        'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', 2, 4
    ),
    "nearest pixels": resizing('nearest_mode = "round_prefer_ceil"', 0.7, 3),
    "bilinear": resizing(
        'mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"', 1.5, 0.3
    ),
    "bicubic": resizing(
        'mode = "cubic", coordinate_transformation_mode = "align_corners"', 2, 1.25
    ),
    "an early upsample": image_program(
        'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x)', opset=7
    ),
    "a skip connection resized to fit": image_program(
        """p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  s = Shape(x)
        u = Resize<mode = "linear">(p, "", "", s)  y = Add(u, x)"""
    ),
    "LSTM": recurrent("LSTM", 4, "clip = 1.5"),
    "GRU with hard gates": recurrent(
        "GRU",
        3,
        'activations = ["HardSigmoid", "Tanh", "HardSigmoid", "Tanh"], '
        "activation_alpha = [0.2, 0.3], activation_beta = [0.5, 0.4]",
    ),
    "GRU": recurrent("GRU", 3, "linear_before_reset = 0"),
    "RNN": recurrent("RNN", 1, 'activations = ["Relu", "Tanh"]'),
    "attention with a cache": Program(
        """g (float[b, n, 16] q, float[b, n, 8] k, float[b, 2, m, 4] past)
            => (float[?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values) {
            y, keys, values = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1,
                softcap = 2.0>(q, k, k, "", past, past)
        }""",
        opset=23,
    ),
}


def chain(layer, count, **weights):
    """Each layer goes from X to Y, and numbers its other names with #."""
    nodes = (layer.replace("X", "v#").replace("Y", f"v{i + 1}") for i in range(count))
    body = " ".join(text.replace("#", str(i)) for i, text in enumerate(nodes))
    numbers = {"axis": 2, "end": 2**63 - 1} | weights
    return Program(
        f"g (float[1, 2, n] v0) => (float[?, ?, ?] v{count}) {{ {body} }}",
        weights={"w": floats(2, 2, 3) / 2} | {k: numpy.array([x]) for k, x in numbers.items()},
        sizes=((3000,), (777,)),
    )


#: The expression of a size must not double with each layer.
CHAINS = {
    "tails": chain("t# = Conv(X, w)  Y = Slice(t#, start, end, axis)", 24, start=-2900),
    "padding to a multiple of the stride": chain(
        """n# = Shape<start = 2>(X)  m# = Neg(n#)  rest# = Mod(m#, two)
        p# = Concat<axis = 0>(two, rest#)  t# = Pad<mode = "reflect">(X, p#, "", axis)
        Y = Conv<strides = [2]>(t#, w)""",
        8,
        two=2,
    ),
}


def contrib(inputs, outputs, nodes, given=None, sizes=Program.sizes, **weights):
    text = f"g ({inputs}) => ({outputs}) {{ {nodes.replace('ms.', 'com.microsoft.')} }}"
    return Program(text, weights=weights, inputs=given or {}, sizes=sizes)


def positive(*shape):
    return numpy.abs(floats(*shape)) / 50 + numpy.float32(0.01)


def levels(*shape, dtype="uint8"):
    return integers(0, 256, *shape, dtype=dtype)


TOKENS, ROWS = "float[b, n, 16] x", "float[?, ?, ?] y"
PADDING = {"mask": lambda b, n: numpy.arange(n) < numpy.maximum(n - numpy.arange(b), 1)[:, None]}
ANGLES = {"cos": numpy.cos(floats(32, 8)), "sin": numpy.sin(floats(32, 8))}
ONE_SEQUENCE = ((1, 5, 3), (1, 1, 1), (1, 1, 7))

CONTRIB = {
    "an optimized encoder": contrib(
        "int32[b, n] ids, int32[b, n] mask",
        ROWS,
        """
        e, lengths = ms.EmbedLayerNormalization(ids, mask, words, places, kinds, gain, shift, mask)
        a = ms.Attention<num_heads = 2>(e, qkv, qkv_bias, lengths)
        s = ms.SkipLayerNormalization<epsilon = 1e-5>(a, e, gain, shift, shift)
        u = ms.BiasGelu(s, shift)  v = ms.FastGelu(u, gain)  y = ms.QuickGelu(v)""",
        PADDING,
        words=floats(9, 16),
        places=floats(32, 16),
        kinds=floats(2, 16),
        gain=floats(16) + 1,
        shift=floats(16),
        qkv=floats(16, 48) / 4,
        qkv_bias=floats(48),
    ),
    "causal attention with a mask": contrib(
        f"{TOKENS}, int32[b, n] mask",
        ROWS,
        """y = ms.Attention<num_heads = 2, unidirectional = 1, qkv_hidden_sizes = [8, 8, 4]>
            (x, w, c, mask)""",
        PADDING,
        w=floats(16, 20) / 4,
        c=floats(20),
    ),
    "multi-head attention": contrib(
        f"{TOKENS}, int32[b, n] mask, float[1, 4, n, n] bias",
        ROWS,
        "y = ms.MultiHeadAttention<num_heads = 4, scale = 0.3>(x, x, x, c, mask, bias)",
        PADDING,
        c=floats(48),
    ),
    "grouped queries": contrib(
        "float[b, n, 32] q, float[b, n, 16] k, float[b, 1, m, 16] past, int32[b] last, int32 total",
        f"{ROWS}, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values",
        """y, keys, values = ms.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1,
            local_window_size = 4>(q, k, k, past, past, last, total, cos, sin)""",
        {"last": lambda b, n, m: [n + m - 1], "total": lambda b, n, m: n + m},
        ONE_SEQUENCE,
        **ANGLES,
    ),
    "rotary embeddings and RMS norms": contrib(
        f"{TOKENS}, int64[b, n] at",
        f"{ROWS}, float[?, ?, ?] total",
        """r = ms.RotaryEmbedding<interleaved = 1>(x, at, cos, sin)
        t, "", "", total = ms.SkipSimplifiedLayerNormalization<epsilon = 1e-6>(r, x, gain)
        y = SimplifiedLayerNormalization(t, gain)""",
        gain=floats(16),
        **ANGLES,
    ),
    "fused products": contrib(
        TOKENS,
        "float[?, ?] y",
        """p = ms.FusedMatMul<transA = 1, alpha = 0.5>(x, x)  f = Flatten<axis = 2>(p)
        y = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2>(f, w)""",
        w=floats(16, 3),
    ),
}


def n_bits(bits, zeros=None):
    node = f"y = ms.MatMulNBits<K = 40, N = 19, bits = {bits}, block_size = 16>(x, w, s"
    weights = {"w": levels(19, 3, 2 * bits), "s": positive(19, 3)} | (
        {} if zeros is None else {"z": zeros}
    )
    return contrib("float[b, n, 40] x", ROWS, node + (")" if zeros is None else ", z)"), **weights)


#: A power of two makes the sums exact, so that no tie is rounded another way.
STEP, ZERO = numpy.array(2**-4, "float32"), numpy.array(120, "uint8")
IMAGE = "float[b, 8, n, m] x", "float[?, ?, ?, ?] y"

#: Each reaches the kernels for integers.
QUANTIZED = {
    "QDQ": contrib(
        *IMAGE,
        """q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)
        v = DequantizeLinear<axis = 0>(w, steps)  y = Conv<pads = [1, 0, 1, 2]>(d, v)""",
        step=STEP,
        zero=ZERO,
        w=levels(5, 8, 3, 3, dtype="int8"),
        steps=positive(5),
    ),
    "QLinear": contrib(
        *IMAGE,
        """q = QuantizeLinear(x, step, zero)
        c = QLinearConv<pads = [1, 1, 1, 1]>(q, step, zero, w, small, zero, step, zero, bias)
        s = ms.QLinearAdd(c, step, zero, q, step, zero, step, zero)
        y = DequantizeLinear(s, step, zero)""",
        step=STEP,
        small=numpy.array(2**-10, "float32"),
        zero=ZERO,
        w=levels(8, 8, 3, 3),
        bias=integers(-999, 999, 8, dtype="int32"),
    ),
    "MatMulInteger": contrib(
        TOKENS,
        ROWS,
        """q, step, own = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, own, zero)
        f = Cast<to = 1>(p)  y = Mul(step, f)""",
        w=levels(16, 24),
        zero=ZERO,
    ),
    "ConvInteger": contrib(
        *IMAGE,
        """q, step, own = DynamicQuantizeLinear(x)
        p = ConvInteger<pads = [1, 1, 1, 1]>(q, w, own, zero)
        f = Cast<to = 1>(p)  y = Mul(f, step)""",
        w=levels(5, 8, 3, 3),
        zero=ZERO,
    ),
    "DynamicQuantizeMatMul": contrib(
        TOKENS,
        ROWS,
        'y = ms.DynamicQuantizeMatMul(x, w, steps, "", bias)',
        w=levels(16, 24, dtype="int8"),
        steps=positive(24),
        bias=floats(24),
    ),
    "QGemm": contrib(
        "uint8[b, 16] x",
        "float[?, ?] y",
        "y = ms.QGemm<transB = 1, alpha = 0.5>(x, step, zero, w, steps, zeros, bias)",
        step=STEP,
        zero=ZERO,
        w=levels(7, 16, dtype="int8"),
        steps=positive(7),
        zeros=numpy.zeros(7, "int8"),
        bias=integers(-999, 999, 7, dtype="int32"),
    ),
    "QAttention": contrib(
        "uint8[b, n, 16] x",
        ROWS,
        'y = ms.QAttention<num_heads = 2>(x, w, bias, step, steps, "", zero)',
        step=STEP / 10,
        zero=ZERO,
        w=levels(16, 48, dtype="int8"),
        steps=positive(48),
        bias=floats(48),
    ),
    "4 bits": n_bits(4),
    "4 bits with zero points": n_bits(4, levels(19, 2)),
}

OTHER_LOW_BITS = {
    "8 bits in blocks": n_bits(8, levels(19, 3)),
    "a table in 4 bits": contrib(
        "int64[b, n] ids",
        ROWS,
        "y = ms.GatherBlockQuantized<block_size = 16, bits = 4>(w, ids, s)",
        w=levels(9, 16),
        s=positive(9, 2),
    ),
    "DynamicQuantizeLSTM": contrib(
        "float[n, b, 3] x",
        "float[?, ?, ?, ?] y",
        'y = ms.DynamicQuantizeLSTM<hidden_size = 5>(x, w, r, "", "", "", "", "", s, z, s, z)',
        sizes=((5, 1), (1, 1)),  # ONNX Runtime rounds each thread's share of a batch by itself
        w=levels(1, 3, 20, dtype="int8"),
        r=levels(1, 5, 20, dtype="int8"),
        s=positive(1) / 4,
        z=numpy.zeros(1, "int8"),
    ),
}

PROGRAMS = SHAPES | SIZES_FROM_DATA | CONTROL_FLOW | LAYERS | CHAINS
PROGRAMS |= CONTRIB | QUANTIZED | OTHER_LOW_BITS
