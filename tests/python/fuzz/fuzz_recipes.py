"""The steps from which `fuzz_programs.py` makes programs with varying sizes.

A recipe is a line of Python: statements that end with `;`, and then its result. `{p|q}` is a choice.
The first one in a line is the only one that may choose among operators, because the test of
coverage tries all of its alternatives. Each of these stands for the same thing throughout a step:

    $x      the operand, in float32, and in the form that the recipe's table asks for
    $y      any value so far that is as exact as the recipe needs
    $a, $b  two axes of $x, and $n the length of $a
    $C      the fixed length of the form's channels or features
    $s, $t  integers computed from sizes, of either sign
    $p, $q  the same, but $p is at least 0 and $q at least 1
    $f      a float computed from sizes
    $if     a condition on sizes
    $at     the start of a subscript that reaches axis $a
    $i      indices for axis $a, in range unless it is empty
    $w(...) a weight of that shape

A step is drawn again if eager PyTorch refuses it at ordinary sizes, so a recipe need not fit every
operand. But it must be well conditioned, and have only one right answer. Its first word says how:

    move    exact results from exact operands
    spread  the same, as a view whose elements overlap, which nothing may write to
    write   the same, in place
    round   continuous, with results that may be rounded differently
    jump    not continuous, so only for exact operands, and with exact results
    steep   only for exact operands, and with rounded results
"""

# ruff: noqa: E501 - a recipe is one line

import re
from typing import NamedTuple

#: Arithmetic on sizes. These are half of all steps.
SIZES = """
move    $x[$at{1:|:-1|2:|1:-1|:3|-2:|-5:|3:1|::2|1::3|:100}]
move    $x[$at{$s:|:$s|$s:$t|$s::2|::$q|$n // 2:|:$n // 2|-$p:|:$n - $p}]
move    $x[$at{$s:|:$s|$s:$t}]
move    $x[$at{0|1|-1|-2|$n // 2|$n - 1|$s}]
move    $x.narrow($a, {0|1|$n // 3|-1}, {1|$n // 2|$n - 1|min($n, 2)})
move    $x {+|-} $s
move    $x + ($s) {//|%} {3|-3|$q|-($q)|$n}
round   $x {*|/} ($q)
round   $x {*|+|-} ($f)
round   {torch.full_like($x, $f) * $x|$x.clamp(max=$f)|$x.masked_fill($x.isnan(), $f) * 2}
round   {torch.add($x, $y, alpha=$s)|F.leaky_relu($x, $f)|($x.abs() + 1) ** (1 / ($q))}
move    {$x.clamp(min=$s)|torch.full_like($x, $s)|$x.new_full(($p, 2), $s)}
jump    {$x * 4 > $s|($x * 9).long() % ($q)|($x * 9).long() // ($q)|($x * 9).int() + $s}
move    F.pad($x, {($p, 0)|($p, $q)|(0, -$x.shape[-1] % 4)|(-1, 1)|($s, 1)|(1, 0, $p, 1)}, value=0.5)
move    t = max((math.ceil($x.shape[-1] / 2) - 1) * 2 + 3 - $x.shape[-1], 0); F.pad($x, (t // 2, t - t // 2))
move    t = F.pad($x, (0, -$x.shape[-1] % 3)); t.unflatten(-1, (t.shape[-1] // 3, 3))
move    $x.roll({1|-3|$s|$n // 2}, $a)
move    torch.arange({$p|$s, $s + $p|0, $p, 2|$p, 0, -1|1, $n + 1, $q}) + $x.new_zeros(())
move    $x + torch.arange($x.shape[-1]) {// 2|% ($q)|- $s}
move    $x.repeat_interleave({2|$q}, $a)
move    $x.{tril|triu}({0|-1|$s})
move    $x.diagonal({0|1|-2}, $a, $b)
move    $x.{split([$n // 2, $n - $n // 2], $a)|tensor_split([$p], $a)}
move    torch.cat([$x[$at$s:], $x[$at:$t]], $a)
move    $x.reshape({-1|$x.numel()|$n, -1|-1, $n|1, $x.shape[0], -1})
move    $x * 2 if $if else {$x - 1|$x.flip($a)|$x[$at1:]|$y}
round   $x - $x.mean($a, keepdim=True) if $n {> 1|!= 1|> 0|> 2} else $x
move    $x + {$x[$at:3].shape[$a]|$x[$at2:].shape[$a]|$x[$at-4:].size($a)|$x.squeeze($a).dim()}
move    $x * [2, -1, 4][min({$n|$p}, 2)]
round   $x.sum($a) / {$n|max($n, 1)|$n ** 0.5}
write   t = $x[$at{1:|:$s|$s:|::2}]; t.{add_($s)|mul_(2)|fill_($s)|zero_()|copy_(t.flip($a))}; $x
write   $x[$at{0|-1|$s:|:$n // 2}] = {0.25|$s}; $x
"""

#: Branches, loops and sizes from data. A result has a size from the arguments again.
PROGRAMS = """
jump    {($x > 0).nonzero().sum(0)|$x.argwhere().sum(0)|aten.nonzero_numpy($x > 0)[0].sum()}
steep   {$x[$x > 0].tanh().sum()|$x.masked_select($x > 0).tanh().sum()} / max($x.numel(), 1) + $x
jump    t = $x.clone(); t[$x > 0] = {$x[$x > 0].flip(0)|$x[$x > 0].sort().values|-$x[$x > 0]}; t
jump    t = $x.flatten().clamp(0, 1).nan_to_num().mul(3).long(); {t.unique()|t.unique_consecutive()|t.bincount()|aten._unique(t)[0]|t[:, None].unique(dim=0)|aten.unique_dim_consecutive(t[:, None], 0)[0]|t.repeat_interleave(t)|torch.repeat_interleave(t)}.sum() + $x.long() * 0
jump    t = {($x > 0).sum().item()|aten._local_scalar_dense(($x > 0).sum())}; {$x + t % 3|$x.roll(t, $a)|$x + torch.arange(t).sum() % 5}
jump    t = ($x > 0).sum().item() % ($n + 1); torch._check(t >= 0); torch._check(t <= $n); r = $x.clone(); r.narrow($a, t, $n - t).{zero_()|neg_()}; r
jump    {torch._assert_async(($x == $x).all() >= 0)|aten.sym_constrain_range($n, min=0)|aten.sym_constrain_range_for_size($n, min=0)}; $x * 2
steep   torch.cond({($x > 0).sum() % 2 == 0|$if}, lambda t: {t.tanh()|(t.neg() if t.shape[$a] > 3 else t.cos())|t.flip($a)|t.cumsum($a).tanh()}.contiguous(), lambda t: (t - 1).contiguous(), ($x,))
steep   t = ($x > 0).sum() % 4; while_loop(lambda i, x: i < t, lambda i, x: (i + 1, {x.tanh() + i|x.roll(1, $a)|x.softmax($a)}.contiguous()), (torch.tensor(0), $x.contiguous()))[1]
steep   t = ($x > 0).sum() % {2|4}; while_loop(lambda i, x: t > i, lambda i, x: (torch._check(i >= 0), torch._check(i < 3), i + 1, (x.tanh() + i).contiguous())[2:], (0, $x.contiguous()))[1]
jump    t = $x.clone(); torch.cond(($x > 0).sum() % 2 == 0, lambda u: {u.clone()|(u * 2)|u.slice_scatter(-u[1:], 0, 1)}.contiguous(), lambda u: u.slice_scatter(u[:1] * 3, 0, 0, 1).contiguous(), (t,)) + {0|t}
jump    t = $x.flatten()[:1].sum().item(); {$x * t|$x.clamp(max=t)|$x > t}
round   torch._check($x.shape[0] > 0); {scan(lambda c, x: ((c * 0.5 + x).tanh().contiguous(), c * 2), $x.new_zeros($x.shape[1:]), $x)[1]|map_rows(lambda x: x.tanh() * 2, $x)}
"""

SPECTRA = """
round   torch._check($x.numel() > 0); torch.view_as_real(torch.fft.{fft|ifft|rfft|ihfft}($x.tanh(), dim=$a, norm="ortho").resolve_conj())
round   torch._check($x.numel() > 0); torch.fft.{irfft|hfft}(torch.complex($x.tanh(), $x.cos()), $q + 1, $a, norm="ortho")
round   torch._check($x.numel() > 0); torch.view_as_real(torch.fft.{fftn|ifftn|rfftn|ihfftn|ihfft2|fft2|ifft2|rfft2}($x.tanh()[None], norm="ortho").resolve_conj())
round   torch._check($x.numel() > 0); torch.fft.{irfftn|irfft2|hfftn|hfft2}(torch.complex($x.tanh(), $x.cos())[None], (3, 4), (0, -1), norm="ortho")
round   torch._check($x.numel() > 0); t = torch.complex($x.tanh(), $x.cos()); {aten._fft_c2c(t, [0], 1, True).real|aten._fft_r2c(t.real, [0], 1, True).imag|aten._fft_c2r(t[:1], [0], 1, 1)}
round   t = F.pad($x.tanh().flatten(), (9, 9)); r = torch.stft(t, 8, 2, window=torch.hamming_window(8), return_complex=True); {r.real|torch.istft(r, 8, 2, window=torch.hamming_window(8))}
round   $x * torch.{hamming_window|blackman_window|bartlett_window|hann_window}(5, {True|False})[1]
round   t = torch.polar($x.tanh() + 2, $x.sin()); {aten.conj(t).imag|aten._conj(t).imag|t.conj_physical().imag|aten._conj_physical(t).imag|t.angle()|(t * t).real|torch.view_as_complex(torch.view_as_real(t)).abs()}
"""

ANY_SHAPE = """
move    torch.{abs|absolute|neg|negative|relu|clone|detach|resolve_conj|resolve_neg}($x)
move    {aten.alias($x)|aten.lift_fresh_copy($x)|aten.lift_fresh($x * 2)|$x.transpose($a, $b).contiguous()}
move    t = $x.flatten() * 1; {t.as_strided((t.shape[0] // 2,), (2,))|t.as_strided_scatter(t[:t.shape[0] // 2] * 2, (t.shape[0] // 2,), (2,))|torch.ops.prims.convert_element_type(t, torch.float64).float()}
move    aten.{dropout|alpha_dropout|feature_dropout|feature_alpha_dropout}($x, 0.5, False)
round   torch.{sin|cos|atan|asinh|tanh|sigmoid|erf|erfc|square}($x.clamp(-3, 3))
round   torch.{exp|exp2|expm1|sinh|cosh|tan|asin|acos|atanh|log1p}($x.tanh() * 0.9)
round   torch.{log|log2|log10|sqrt|rsqrt|reciprocal|acosh|lgamma}($x.abs() + 1.5)
round   F.{gelu|silu|mish|elu|celu|selu|softplus|hardswish|hardsigmoid|hardtanh|relu6|leaky_relu|logsigmoid}($x)
jump    torch.{floor|ceil|round|trunc|fix|frac|sign|sgn}($x * 4)
jump    torch.{isnan|isinf|isfinite|isposinf|isneginf|signbit}(1 / ($x.floor() + 0.0))
jump    {F.threshold($x, 0.25, -2.0)|F.hardshrink($x)|F.softshrink($x)}
jump    aten.{hardshrink|softshrink|threshold}_backward($x * 2, $x, 0.25)
jump    aten.hardtanh_backward($x * 2, $x, -0.25, 0.5)
jump    $x.index_put([$x > 0], $x.flatten()[:{1|$p}] + 2, {False|True})
move    torch.{add|sub|subtract|rsub|maximum|minimum|fmax|fmin|max|min}($x, $y)
round   torch.{mul|multiply|hypot}($x, $y)
round   torch.{div|divide|true_divide|atan2|arctan2}($x, $y.abs() + 0.5)
round   {torch.pow($x.abs() + 0.5, $y.tanh())|$x ** 3|torch.lerp($x, $y, 0.3)|F.prelu($x, $w(1))}
round   torch.{addcmul|addcdiv}($x, $y, $x.abs() + 1, value=0.5)
jump    torch.{remainder|fmod|floor_divide|copysign}($x, $y.floor() + 0.5)
jump    torch.{eq|ne|lt|le|gt|ge|less|less_equal|greater|greater_equal|not_equal}($x, $y)
jump    torch.{logical_and|logical_or|logical_xor}($x > 0, $y < 0.5)
jump    torch.{bitwise_and|bitwise_or|bitwise_xor}(($x * 9).int(), ($y * 9).int())
jump    ($x * 9).long() {&|^|<<|>>} ($y * 9).long() % 4
jump    aten.{__or__|bitwise_left_shift|bitwise_right_shift}(($x * 9).long(), 2)
jump    torch.{logical_not|bitwise_not}($x > 0)
move    {$x.clamp(-0.5, 0.5)|$x.clip(max=0.25)|$x.clamp_min(0)|$x.clamp_max(0)}
jump    {torch.where($x > 0, $x, $y)|$x.masked_fill($y > 0, 2.0)|$x.masked_scatter($x > 0, $x.flip($a))}
jump    {$x.to(torch.float64)|($x * 4).to(torch.int16)|$x.type_as($x > 0)|aten._to_copy($x, dtype=torch.half)}
round   $x.{sum|mean|logsumexp}({$a|$a, keepdim=True|($a, $b)})
round   {$x.sum()|$x.mean()|$x.tanh().prod($a)|$x.cumsum($a)|$x.tanh().cumprod($a)}
move    $x.{amax|amin}({$a|($a, $b)|$a, keepdim=True})
move    {$x.max()|$x.min()|torch.aminmax($x, dim=$a)}
jump    $x.{max|min|argmax|argmin|cummax|cummin}($a)
jump    ($x > 0).{any|all}({$a|})
jump    {$x.sort(dim=$a, stable=True)|$x.argsort(dim=$a, descending=True, stable=True)}
move    $x.topk({1|2|$n|min($n, 3)|$n // 2}, $a).values
round   torch.{var|var_mean}($x, $a, correction={0|1})
steep   torch.{std|std_mean}($x, $a, correction={0|1})
round   {torch.linalg.vector_norm($x, dim=$a)|aten.norm($x, 1, [$a])|aten.frobenius_norm($x, [$a])}
round   {torch.softmax|torch.log_softmax|torch.special.softmax|torch.special.log_softmax|aten._safe_softmax}($x.tanh(), $a)
round   aten.{_softmax|_log_softmax}($x.tanh(), $a, False)
round   {F.layer_norm($x, $x.shape[$a:], eps=0.1)|F.rms_norm($x, $x.shape[$a:], eps=0.1)}
round   torch.native_layer_norm($x, $x.shape[-1:], None, None, 0.1)[0]
round   F.glu(torch.cat([$x, $x.flip($a)], $a), $a)
move    $x.{transpose|swapaxes|swapdims|movedim|moveaxis}($a, $b)
move    {$x.mT|aten.numpy_T($x)|$x.t()|$x.permute(*range($x.ndim - 1, -1, -1))}
move    {$x.unsqueeze($a)|$x.squeeze($a)|$x.flatten($a)|$x.unflatten($a, (1, -1))|$x.flip($a)}
move    {$x.contiguous().clone().view(-1)|aten._unsafe_view($x.contiguous().clone(), [-1])|$x.flatten().view_as($x)|$x.mT.reshape_as($x)}
spread  {$x.unsqueeze(0).expand($q, *$x.shape)|$x.expand_as($y)|$x.broadcast_to(2, *$x.shape)}
spread  {torch.broadcast_tensors($x, $y)|$x.unfold($a, 2, 1)|$x.unfold($a, 3, 2)}
move    {$x.repeat(2, *[1] * ($x.ndim - 1))|$x.tile(($q,))}
move    torch.{cat|concat|concatenate|stack}([$x, {$y|$x * 2|$y, $x}], $a)
move    {$x.chunk(2, $a)|$x.unsafe_chunk(2, $a)|$x.unbind($a)|$x.split(2, $a)|$x.unsafe_split(2, $a)}
move    $x.{split_with_sizes|unsafe_split_with_sizes}([1, $n - 1], $a)
move    aten.constant_pad_nd($x, [{1, 2|-1, 0|$p, 1}], 0.5)
move    {$x.index_select($a, $i)|$x[$at$i]|$x.take($i)|aten._unsafe_index($x, [None] * $a + [$i])}
move    $x[$at{torch.tensor([0])|torch.tensor([1, -1])|torch.tensor([[2], [0]])}]
jump    $x.gather($a, ($x.abs() * 64).long() % max($n, 1))
move    $x.scatter($a, $x.new_zeros($x.shape, dtype=torch.long)[$at:1], {$x * 2|0.5})
jump    $x.scatter_add($a, ($x.abs() * 64).long() % max($n, 1), $x)
steep   $x.scatter_reduce($a, ($x.abs() * 64).long() % max($n, 1), $x, {"amax"|"mean"|"sum"}, include_self={True|False})
round   {$x.index_add($a, $i, $x[$at$i])|$x.index_reduce($a, $i, $x[$at$i] * 2, "amax")}
move    {$x.index_fill($a, $i, 2.0)|$x.index_copy($a, torch.arange($n).flip(0), $x)}
move    {torch.index_put|aten._unsafe_index_put|aten._index_put_impl}($x, [torch.tensor([0, -1])], $x.new_ones(()), True)
move    {$x.select_scatter($x.select($a, 0) * 2, $a, -1)|$x.slice_scatter($x[$at1:] * 2, $a, 1)|$x.diagonal_scatter($x.diagonal(0, $a, $b) * 2, 0, $a, $b)}
move    {torch.zeros_like($x)|torch.ones_like($x)|torch.empty_like($x).fill_(2)|aten.copy($x, $y)} + $x
move    {$x.new_zeros($p, 2)|$x.new_ones($n)|$x.new_empty($p).zero_()|torch.scalar_tensor($s)|aten._shape_as_tensor($x)}
move    {torch.zeros($p)|torch.ones(2, $p)|torch.full(($n,), 1.5)|torch.eye($n, $p)|torch.empty($p).fill_(1)}
move    {torch.empty_strided((2, $n), (1, 2))|torch.empty_permuted((2, $n), (1, 0))}.fill_(1)
round   torch.linspace(-1, {1|$s}, $n)
write   $x.{add_(1)|mul_(-2)|relu_()|clamp_(max=0.25)|neg_()|copy_($x.flip($a))|index_fill_($a, $i, 0.5)|tril_()}
write   $x[$at$i] = 0.75; $x
write   torch.add($x * 2, 1, out=$x)
round   {torch.matmul|torch.linalg.matmul}({$x, $x.mT|$x.mT, $x|$x, $y|$x, $y.mT}) / 4
jump    t = quantized.quantize_per_tensor($x, 0.125, 3, -128, 127, torch.int8); quantized.dequantize_per_tensor(t, 0.125, 3, -128, 127, torch.int8)
steep   quantized.{choose_qparams|choose_qparams_symmetric}.tensor($x, -128, 127, 1e-6, torch.int8)[0].float()
jump    t = torch.ops.torchao.quantize_affine($x, [*$x.shape], torch.tensor(0.125), torch.tensor(3), torch.int8); torch.ops.torchao.dequantize_affine(t, [*$x.shape], torch.tensor(0.125), torch.tensor(3), torch.int8)
"""

#: Of shape (rows, $C). The LSTM kernel that torch.compile picks crashes on an empty batch.
ROWS = """
round   F.linear($x, $w(5, $C){|, $w(5)})
round   {torch.mm($x, $w($C, 17))|torch.addmm($w(3), $x, $w($C, 3))|torch.mm($x.t(), $x) / 4}
round   {torch.mv($x, $w($C))|torch.addmv($x[:, 0], $x, $w($C))|torch.dot($x[:, 0], $x[:, -1])}
round   {torch.bmm($x[:, :, None], $x[:, None])|torch.baddbmm($w(2), $x[None], $w(1, $C, 2))}
round   F.layer_norm($x, ($C,), $w($C), $w($C), 0.1)
steep   {aten._cdist_forward($x, $x.flip(0) + 1, 1.0, None)|aten._pdist_forward($x.contiguous(), 2.0)}
jump    torch._int_mm(($x.clamp(-2, 2) * 4).to(torch.int8), ($w($C, 8) * 9).to(torch.int8))
round   torch._weight_int8pack_mm($x.contiguous(), ($w(4, $C) * 9).to(torch.int8), $w(4))
jump    F.embedding(($x.abs() * 64).long() % 7, $w(7, 3))
move    F.embedding(torch.arange($p) % max($x.shape[0], 1), $x)
steep   aten.{embedding_bag|_embedding_bag|_embedding_bag_forward_only}($w(7, 3), ($x.abs() * 64).long().flatten() % 7, torch.arange($x.shape[0]) * $C, False, {0|1|2})[0]
round   torch._check($x.numel() > 0); t = $x.new_zeros(1, $x.shape[0], 2); {torch.gru($x[None], t, [$w(6, $C), $w(6, 2)]|torch.rnn_tanh($x[None], t, [$w(2, $C), $w(2, 2)]|torch.rnn_relu($x[None], t, [$w(2, $C), $w(2, 2)]}, False, 1, 0.0, False, False, False)[0]
round   t = $x.new_ones($x.shape[0], 2); {torch.lstm_cell($x, (t, t), $w(8, $C), $w(8, 2))[0]|torch.gru_cell($x, t, $w(6, $C), $w(6, 2))|torch.rnn_tanh_cell($x, t, $w(2, $C), $w(2, 2))|torch.rnn_relu_cell($x, t, $w(2, $C), $w(2, 2))}
round   torch._check($x.numel() > 0); t = $x.new_zeros(1, $x.shape[0], 2); torch.lstm(torch.stack([$x, -$x]), (t, t), [$w(8, $C), $w(8, 2)], False, 1, 0.0, False, False, False)[0]
jump    t = (torch.full(($C,), 0.125), torch.zeros($C).long(), 1, -128, 127, torch.int8); quantized.dequantize_per_channel(quantized.quantize_per_channel($x, *t), *t)
"""

#: Of shape (batch, heads, length, $C). Eager's flash kernels crash on empty operands.
HEADS = """
round   t = $x.tanh(); F.scaled_dot_product_attention(t, t, $x{|, is_causal=True|, scale=0.5})
round   t = $x[:, :, {1:|$s:|:}].tanh(); F.scaled_dot_product_attention($x[:, :, {-1:|:$p}].tanh(), t, t)
round   t = torch.cat([$x, $x[:, :, :1]], 2).tanh(); F.scaled_dot_product_attention(t[:, :, -1:], t, t, t[..., 0][:, :, None])
round   t = $x.tanh(); (t @ t.mT * t.shape[-2] ** -0.5).softmax(-1) @ $x
round   t = $x[:, 0].tanh(); torch._check(t.numel() > 0); torch._native_multi_head_attention(t, t, t, $C, 1, $w(3 * $C, $C), $w(3 * $C), $w($C, $C), $w($C))
round   t = $x[:, 0].tanh(); torch._check(t.numel() > 0); torch._transformer_encoder_layer_fwd(t, $C, 1, $w(3 * $C, $C), $w(3 * $C), $w($C, $C), $w($C), {True|False}, {True|False}, 0.1, $w($C), $w($C), $w($C), $w($C), $w(3, $C), $w(3), $w($C, 3), $w($C))
round   torch._check($x.numel() > 0); t = $x.tanh().contiguous(); flash(t, t, t)[0]
round   torch._check($x.numel() > 0); t = $x.tanh().contiguous(); flash_backward(t, t, t, t, *flash(t, t, t), 0.0, False)
"""

#: Of shape (batch, $C, ...), with # axes more. [2] is a list of # twos, and [1, 2] of # such pairs.
#: Eager's kernels disagree on whether a NaN in a gradient is multiplied with the padding.
IMAGES = """
round   F.conv#d($x, $w(4, $C, *[3]), {None|$w(4)}, {1|2}, {0|1|1|2})
round   F.conv#d($x, $w($C, 1, *[2]), padding={1|"same"}, dilation={1|2}, groups=$C)
round   F.conv_transpose#d($x, $w($C, 2, *[3]), None, {1|2}, {0|1})
round   torch.convolution($x, $w(2, $C, *[1]), None, [2], [0], [1], False, [0], 1)
round   torch._convolution($x, $w(2, $C, *[2]), None, [1], [1], [1], False, [0], 1, False, False, False, False)
round   torch._convolution_mode($x, $w(2, $C, *[3]), None, [1], "same", [1], 1)
round   aten.convolution_backward($x.nan_to_num().tanh(), $x, $w($C, $C, *[3]), None, [1], [1], [1], False, [0], 1, (True, True, False))[:2]
move    F.max_pool#d($x, {2|3, 2, 1|2, 1, 1|1, 2}, ceil_mode={False|True})
jump    F.max_pool#d_with_indices($x, {2|3, 2, 1|2, 1, 1})
round   F.avg_pool#d($x, {2, 2, 0|3, 2, 1|2, 1, 1}, {False|True}, {False|True})
round   F.adaptive_avg_pool#d($x, {[1]|[2]|[3]|[$q]})
jump    F.adaptive_max_pool#d($x, {[1]|[2]|[3]}, True)
move    F.pad($x, {[1, 1]|[0, 2]|[$p, 0]}, {"reflect"|"replicate"|"circular"})
move    aten.{reflection|replication}_pad#d($x, {[1, 0]|[2, 1]|[1, -1]})
move    F.interpolate($x, mode={"nearest"|"nearest-exact"}, {scale_factor=2|scale_factor=0.5|scale_factor=1.5|scale_factor=0.7|size=3|size=[$q]})
round   F.interpolate($x, mode="~linear", {scale_factor=2|scale_factor=0.5|scale_factor=1.5|scale_factor=0.7|size=3|size=[$q]}, align_corners={False|True})
"""

#: The same, for only 2 or 3 axes more.
VOLUMES = """
round   aten._adaptive_avg_pool#d($x, {[2]|[3]})
round   aten._adaptive_avg_pool#d_backward(F.adaptive_avg_pool#d($x, 2), $x)
round   aten.avg_pool#d_backward(F.avg_pool#d($x, 2, 2, 1), $x, [2], [2], [1], False, True, None)
jump    t = F.max_pool#d_with_indices($x, 2, 1, 1); aten.max_pool#d_with_indices_backward(t[-2], $x, [2], [1], [1], [1], False, t[-1])
jump    t = F.max_pool#d_with_indices($x, 2, 2); F.max_unpool#d(t[-2], t[-1], 2, output_size=$x.shape)
jump    t = F.adaptive_max_pool#d($x, 2, True); aten.adaptive_max_pool#d_backward(t[-2], $x, t[-1])
"""

#: Of shape (batch, $C, height, width). Eager leaves the shape of an empty image that it unshuffles.
PICTURES = """
round   F.interpolate($x, mode="bicubic", {scale_factor=1.5|scale_factor=0.5|size=(3, $q)})
move    F.pixel_shuffle($x.repeat(1, 4, 1, 1), 2)
move    torch._check($x.numel() > 0); F.pixel_unshuffle($x.repeat(1, 1, 2, 2), 2)
round   torch.{grid_sampler|grid_sampler_2d}($x, torch.stack([$x[:, 0], -$x[:, -1]], -1).tanh(), 0, {0|1|2}, {False|True}) / 8
round   F.batch_norm($x, $w($C), $w($C) + 2, $w($C), $w($C))
round   {torch.native_batch_norm($x, None, None, $w($C), $w($C) + 2, False, 0.1, 0.1)|aten._native_batch_norm_legit_no_training($x, None, None, $w($C), $w($C) + 2, 0.1, 0.1)}[0]
round   {F.group_norm($x, 1, $w($C), $w($C), 0.1)|F.instance_norm($x, eps=0.1)}
round   torch.native_group_norm($x.contiguous(), None, None, $x.shape[0], $C, $x.shape[2] * $x.shape[3], $C, 0.1)[0]
"""

#: Operators of the library that no recipe calls, as shell patterns, and why.
EXEMPT = {
    "afterglow::*": "they are the front end's own",
    "quantized::*": "they take quantized tensors, which only torch_glow compiles",
    "aten::dequantize": "the same",
    "aten::int_repr": "the same",
    "aten::quantize_per_tensor": "the same",
    "_caffe2::*": "only torch_glow defines them",
    "torchvision::*": "test_sizes_from_data.py has valid boxes for them",
    "aten::_assert_tensor_metadata": "export adds it to conversions",
    "aten::mkldnn_rnn_layer": "torch.compile turns lstm into it",
}

#: What $s and $t are made from. N and M are sizes.
INTEGERS = """
N | N - 1 | N - 3 | -N | N - M | 2 * N - M | N // 2 | N // -2 | -N // 3 | (7 - N) // 3 | -(-N // 4)
-9 // N | -(-20 // N) | N // M | -N % 4 | N % -3 | -9 % N | (N - M) % 3 | N * M % 5 | min(N, M)
max(N - M, -1) | min(N, 4) - 2 | math.ceil(N / 2) | math.floor(N * -0.3) | math.trunc(N * 0.7 - 2)
math.ceil(N * 0.1 * 10) | math.floor(N * 0.6 + M * 0.3 - N * 0.2) | round(N / 2) | abs(N - M) | N ** 2 // 9 | 2 | -2
"""
#: $p, and one less than $q.
COUNTS = """
N | N // 2 | N % 3 | -N % 4 | (N + M) // 3 | min(N, M) | min(N, 3) | max(N - 3, 0) | max(N - M, 0)
math.ceil(N / 3) | math.floor(N * 0.7) | torch.sym_int(N * 0.5) | abs(N - 4) | 1
"""
FLOATS = """
N ** -0.5 | N ** 0.5 | 1 / N | N / M | N / 4 | N * 0.1 - M | 1 / (N + 1) | (N * M + 1) ** -0.5
torch.sym_sqrt(N) | math.sqrt(N + M) | max(N / 3, 1.5) | min(0.5, 2 / (N + 1)) | 0.9 ** N | N / 2 - N // 2
"""
CONDITIONS = """
N > 1 | N == 1 | N != 0 | N > 2 | N < 6 | N % 2 == 0 | N > M | N == M | N * M > 20 | N // 2 > 1
min(N, M) > 1 | N + M >= 4
"""


class Recipe(NamedTuple):
    kind: str
    text: str
    #: The operand's rank and its axis of fixed length, if it needs a form.
    form: tuple[int, int] | None = None

    def variants(self):
        """One for each alternative of the first choice."""
        head, choice, tail = re.fullmatch(r"(.*?)(?:\{(.*?)\}(.*))?", self.text).groups("")
        return [self._replace(text=head + each + tail) for each in choice.split("|")]


def _read(table, form=None):
    return [Recipe(*line.split(maxsplit=1), form) for line in table.strip().splitlines()]


def _with_axes(table, count):
    """A list that follows a name or a bracket is a subscript."""
    table = table.replace("#", str(count)).replace("~", ("", "bi", "tri")[count - 1])
    lists = r"(?<![\w)\]])\[(.*?)\]"
    return _read(re.sub(lists, lambda m: f"[{', '.join([m[1]] * count)}]", table), (count + 2, 1))


ON_SIZES = _read(SIZES + PROGRAMS.lstrip())
OF_THE_LIBRARY = [
    *_read(ANY_SHAPE),
    *_read(SPECTRA),
    *_read(ROWS, (2, 1)),
    *_read(HEADS, (4, 3)),
    *_read(PICTURES, (4, 1)),
    *(recipe for count in (1, 2, 3) for recipe in _with_axes(IMAGES, count)),
    *(recipe for count in (2, 3) for recipe in _with_axes(VOLUMES, count)),
]
