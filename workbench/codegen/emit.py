"""Write a CasADi SX function as C in which every number is a SIMD vector, one lane for each case.

A function becomes `void name(const V *in, V *out, const double *shared)`, with its inputs and outputs laid end to end.
Its input named `SHARED` is the same for all lanes, and a nested function gets its caller's unchanged.
"""

import math
from collections.abc import Iterator

import casadi as ca

from workbench.codegen.toolchain import Compiler

SHARED = "shared"

_FORMS = {
    ca.OP_ASSIGN: "{0}",
    ca.OP_ADD: "{0}+{1}",
    ca.OP_SUB: "{0}-{1}",
    ca.OP_MUL: "{0}*{1}",
    ca.OP_DIV: "{0}/{1}",
    ca.OP_NEG: "-{0}",
    ca.OP_SQ: "{0}*{0}",
    ca.OP_TWICE: "{0}+{0}",
    ca.OP_INV: "1.0/{0}",
    ca.OP_IF_ELSE_ZERO: "(V)({mask[0]}&(M){1})",
    ca.OP_FABS: "(V)((M){0}&0x7fffffffffffffffLL)",
    ca.OP_SIGN: "PICK({0}=={0},TRUTH({0}>0.0)-TRUTH({0}<0.0),{0})",
    ca.OP_FMIN: "PICK(({1}<{0})|({0}!={0}),{1},{0})",
    ca.OP_FMAX: "PICK(({1}>{0})|({0}!={0}),{1},{0})",
}
# These give a mask, which later tests and choices use as it is. The compiler drops the 0 or 1 if nothing needs that.
_TESTS = {
    ca.OP_LT: "{0}<{1}",
    ca.OP_LE: "{0}<={1}",
    ca.OP_EQ: "{0}=={1}",
    ca.OP_NE: "{0}!={1}",
    ca.OP_NOT: "~{mask[0]}",
    ca.OP_AND: "{mask[0]}&{mask[1]}",
    ca.OP_OR: "{mask[0]}|{mask[1]}",
}
# C library functions, by the glibc version that first had a vector form.
_LIBRARY = {
    (2, 22): "sin cos exp log pow",
    (2, 35): "tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf expm1 log1p hypot",
    (math.inf,): "sqrt floor ceil fmod copysign",
}
_SINCE = {name: version for version, names in _LIBRARY.items() for name in names.split()}
_CALLS = {getattr(ca, f"OP_{name.upper()}"): name for name in _SINCE} | {ca.OP_CONSTPOW: "pow"}


class Source:
    """One C file. With `exact`, it calls only the scalar C library, whose accuracy is documented."""

    def __init__(self, compiler: Compiler, exact: bool) -> None:
        self._compiler = compiler
        self._exact = exact
        self._defined: dict[object, str] = {}
        width = compiler.width
        self._parts = [
            f"enum {{ W = {width} }};",
            "typedef double V __attribute__((vector_size(8*W)));",
            "typedef long long M __attribute__((vector_size(8*W)));",
            "#define ALL(x) ((double)(x)-(V){0})",  # subtracting keeps the sign of a zero, and costs nothing
            f"#define EACH(array,at) ((V){{{','.join(f'array[at[{l}]]' for l in range(width))}}})",
            "#define TRUTH(m) ((V)((M)(m)&(M)ALL(1.0)))",
            "#define PICK(m,a,b) ((V)(((M)(m)&(M)(a))|(~(M)(m)&(M)(b))))",
            "typedef char Flags __attribute__((vector_size(W)));",
            f"#define ANY(m) (({ {2: 'short', 4: 'int', 8: 'long long'}[width] })__builtin_convertvector(m,Flags)!=0)",
        ]

    def text(self, entry: str) -> str:
        """The whole file, ending in `entry`."""
        return "\n".join([*self._parts, entry])

    def declare(self, text: str) -> None:
        """Add C that the entry may use."""
        self._parts.append(text)

    def define(self, function: ca.Function) -> str:
        """Add a function and those that it calls, and return its C name."""
        if hash(function) not in self._defined:
            inputs = [f"in[{k}]" for k in range(sum(lane_sizes(function)))]
            body = self.block(function, inputs, [f"out[{k}]" for k in range(function.nnz_out())])
            name = self._defined[hash(function)] = f"f{len(self._defined)}"
            head = f"void {name}(const V *restrict in, V *restrict out, const double *restrict shared)"
            self._parts.append(f"static __attribute__((noinline)) {head} {body}")
        return self._defined[hash(function)]

    def block(self, function: ca.Function, inputs: list[str], outputs: list[str]) -> str:
        """Statements that read the C expressions `inputs` and the array `shared`, and assign to `outputs`.

        No output may also be an input.
        """
        in_at = offsets(lane_sizes(function))
        out_at = offsets([function.nnz_out(k) for k in range(function.n_out())])
        shared = [name == SHARED for name in function.name_in()]
        nodes = function.instructions_sx()
        slots: dict[int, str] = {}  # CasADi's work slot -> the C expression that is in it now
        masks: dict[str, str] = {}  # a test's result -> its mask
        lines = []
        for k, (code, reads, writes) in enumerate(instructions(function)):
            if code == ca.OP_INPUT:
                slots[writes[0]] = (
                    f"ALL(shared[{reads[1]}])" if shared[reads[0]] else inputs[in_at[reads[0]] + reads[1]]
                )
            elif code == ca.OP_CONST:
                slots[writes[0]] = f"ALL({_literal(function.instruction_constant(k))})"
            elif code == ca.OP_OUTPUT:
                lines.append(f"{outputs[out_at[writes[0]] + writes[1]]}={slots[reads[0]]};")
            elif code == ca.OP_CALL:
                callee = nodes[k].which_function()
                arguments = ",".join(slots[slot] for slot in reads[: sum(lane_sizes(callee))])
                lines.append(f"V r{k}[{len(writes)}]; {{V a[]={{{arguments}}}; {self.define(callee)}(a,r{k},shared);}}")
                slots |= {slot: f"r{k}[{j}]" for j, slot in enumerate(writes)}
            else:
                operands = [slots[slot] for slot in reads]
                mask = [masks.get(operand, f"(M)({operand}!=0.0)") for operand in operands]
                if code in _TESTS:
                    lines.append(f"M m{k}=(M)({_TESTS[code].format(*operands, mask=mask)}); V a{k}=TRUTH(m{k});")
                    masks[f"a{k}"] = f"m{k}"
                elif code in _FORMS:
                    lines.append(f"V a{k}={_FORMS[code].format(*operands, mask=mask)};")
                else:
                    lines.append(f"V a{k}={self._library(_CALLS[code], len(reads))}({','.join(operands)});")
                slots[writes[0]] = f"a{k}"
        return "\n".join(["{", *lines, "}"])

    def _library(self, name: str, arity: int) -> str:
        if name not in self._defined:
            formals = ",".join(f"V {letter}" for letter in "ab"[:arity])
            if not self._exact and self._compiler.vector_maths >= _SINCE[name]:
                width = self._compiler.width
                self._defined[name] = f"_ZGV{ {2: 'b', 4: 'd', 8: 'e'}[width] }N{width}{'v' * arity}_{name}"
                self._parts.append(f"V {self._defined[name]}({formals});")
            else:
                self._defined[name] = f"each_{name}"
                call = f"__builtin_{name}({','.join(f'{letter}[l]' for letter in 'ab'[:arity])})"
                self._parts.append(
                    f"static V each_{name}({formals}) {{V r; for (int l=0;l<W;l++) r[l]={call}; return r;}}"
                )
        return self._defined[name]


def instructions(function: ca.Function) -> Iterator[tuple[int, list[int], list[int]]]:
    """Each operation's code, with the work slots that it reads and those that it writes."""
    for k in range(function.n_instructions()):
        yield function.instruction_id(k), function.instruction_input(k), function.instruction_output(k)


def lane_sizes(function: ca.Function) -> list[int]:
    """The sizes of the inputs that differ from lane to lane. The shared input, if any, comes last."""
    return [function.nnz_in(k) for k, name in enumerate(function.name_in()) if name != SHARED]


def offsets(sizes: list[int]) -> list[int]:
    """Where each of these blocks starts when they are laid end to end."""
    return [sum(sizes[:k]) for k in range(len(sizes))]


def _literal(number: float) -> str:
    if math.isnan(number):
        return '__builtin_nan("")'
    return number.hex() if math.isfinite(number) else f"{'-' * (number < 0)}__builtin_inf()"
