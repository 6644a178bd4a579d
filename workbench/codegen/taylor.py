"""The fast stepper: long steps along a Taylor series, which also gives the states between them.

A step is as long as keeps the series' last two terms within the tolerance, and ends at any kink or jump. At its end,
the series' slope is checked against the equations. A run that fails the check, meets NaN or chatters is marked
`Status.NAN` for another stepper to repeat.
"""

import math

import casadi as ca
import numpy as np

from workbench.codegen import crossings, native, stepper
from workbench.codegen.emit import SHARED, Source
from workbench.codegen.schemes import System
from workbench.codegen.series import Node, Series
from workbench.codegen.stepper import CONTROLS, Batch, Status

MAX_SUMS = 80  # each costs about half the order's square, so past this many a Runge-Kutta step is cheaper
# The cheapest order is about the number of digits times this, unless held inputs keep the steps short anyway.
_ORDER_PER_DIGIT = 1.6
_MIN_ORDER = 8
_MAX_ORDER = 24
_DEFECT = 4  # times the order, by which a series' slope is less accurate than its value
_STRIDE = 3  # domains, or times its distance from rest, that the first terms may move the state in one step
# The argument of a function with flat tails may move by this much, plus a share of its distance from zero.
_TAIL_STRIDE = 2
_TAIL_SHARE = 0.4
_LEADING_TERMS = 5  # that give a node's size, since a cost may start with the fourth power of time
_INTEGRAL_SHARE = 0.03  # of the tolerance, since the errors of an integral add up and never decay
_SIDE_BY_SIDE = 12  # sums in one loop, as many as leave registers for their operands

# (a/b)^(1/2k), from 0 to 6% too small: a double's bits, read as an integer, are nearly its logarithm.
_MACROS = """
#define ROOT(a,b,k) (0.94*(V)((((M)(a)-(M)(b))>>20)*(long long)((1<<19)*inverse[k])+(M)ALL(1.0)))
#define ABS(a) ((V)((M)(a)&0x7fffffffffffffffLL))
#define LIMIT(longest) { V most=longest; h=PICK(most<h,most,h); }
"""


def _own_limit(column: int, last: str, share: float) -> str:
    """C that keeps the `last` term of a node within a share of the tolerance, relative to the largest of its first.

    A node with no value, as in a branch that is not in use, sets no limit. One that overflows ends the series.
    """
    return f"""{{ V tail=c[{last}][{column}]*c[{last}][{column}], reach={{0}};
        for (int k=0;k<{_LEADING_TERMS};k++) {{
            V root=ROOT({share**2}*TOLERANCE*c[k][{column}]*c[k][{column}],tail,{last}-k);
            reach=PICK(root>reach,root,reach); }}
        last=PICK(tail==__builtin_inf(),tail,last); h=PICK((tail>0.0)&(reach<h),reach,h); }}"""


class Taylor:
    """In the C, `c[k][i]` is the k-th coefficient of the i-th stored node, and the states come first."""

    def __init__(self, system: System, series: Series) -> None:
        self._system = system
        self._series = series
        self._size = system.x.numel()
        stored = [
            *series.states,
            *series.watched,
            *series.surfaces,
            *(node for _, node in series.firsts + series.previous),
        ]
        stored += [node for _, *pair in series.sums for node in pair]
        self._column = {node: k for k, node in enumerate(dict.fromkeys(stored))}
        self._inner: list[Node] = list(self._column)[self._size :]
        self._surfaces = [self._column[node] for node in series.surfaces]
        self._held = [f"held[{k}]" for k in range(system.held.numel())]
        self._native = native.build(self._loop)

    @property
    def compiled(self) -> bool:
        """Whether machine code runs. There is no interpreted form."""
        return self._native is not None

    def __call__(self, batch: Batch) -> np.ndarray:
        assert self._native
        changes = 1 + np.flatnonzero((batch.held[:, 2:] != batch.held[:, 1:-1]).any((0, 2)))
        ends = np.append(changes, len(batch.times) - 1)
        digits = -math.log10(batch.carry[:, stepper.TOLERANCE].min(initial=1)) / 2
        order = min(_MAX_ORDER, max(_MIN_ORDER, round(digits if len(changes) else _ORDER_PER_DIGIT * digits)))
        return batch.run(self._native, (order, len(ends)), (ends, 1 / np.maximum(np.arange(order + 1), 1)))

    def _loop(self, source: Source) -> str:
        size = self._size
        carry = self._size + CONTROLS
        body = native.blocks(
            native.gather("carry", "carries", carry),
            f"for (int i=0;i<{size};i++) c[0][i]=carry[i];",
            stepper.record("carry", size, "0"),
            "M next={0}; next+=1; V slivers={0}, tolerance;",
            "for (int l=0;l<W;l++) tolerance[l]=__builtin_sqrt(TOLERANCE[l]);",
            "for (long long part=0;part<counts[6];part++) { const V goal=ALL(times[ends[part]]);",
            stepper.load_held("held", len(self._held), "ends[part]"),
            "M busy={0}; V h={0}, allowed={0};",
            "for (;;) { if (*halt) return;",
            self._begin(source),
            self._expand(source),
            self._choose_step(),
            self._record(),
            self._advance(),
            "} }",
            f"for (int i=0;i<{size};i++) carry[i]=c[0][i];",
            native.scatter("carry", "carries", carry),
        )
        return "\n".join(
            [
                stepper.PREAMBLE + _MACROS,
                *(f"#define {name} carry[{carry + getattr(stepper, name)}]" for name in stepper.CONTROL_NAMES),
                "const long long order=counts[5], *const ends=(long long*)arrays[8]; const double *inverse=arrays[9];",
                f"V c[{_MAX_ORDER + 1}][{len(self._column) | 1}], carry[{carry}], held[{len(self._held) + 1}];",
                f"V slope[{size}]={{0}}; double spare[{size}];",
                body,
            ]
        )

    def _each(self, form: str, joint: str = " ") -> str:
        return joint.join(form.format(i=i) for i in range(self._size))

    def _norm(self, form: str) -> str:
        """The squared length over the checked states."""
        return "(" + "+".join(f"({form})*({form})".format(i=i) for i in range(self._system.checked)) + ")"

    def _block(self, source: Source, inputs: list[tuple[ca.SX, str]], outputs: list[tuple[ca.SX, str]]) -> str:
        symbols = ca.vertcat(*(symbol for symbol, _ in inputs), self._system.held)
        values = ca.vertcat(*(value for value, _ in outputs))
        function = ca.Function("part", [symbols, self._system.shared], [values], ["in", SHARED], ["out"], {"cse": True})
        return source.block(function, [name for _, name in inputs] + self._held, [name for _, name in outputs])

    def _point(self) -> list[tuple[ca.SX, str]]:
        return [(self._system.t, "TIME"), *((x.value, f"c[0][{i}]") for i, x in enumerate(self._series.states))]

    def _begin(self, source: Source) -> str:
        """Evaluate the equations, check the last step against them, and stop if no run has further to go."""
        outputs = [(node.value, f"c[0][{self._column[node]}]") for node in self._inner]
        outputs += [(rate.value, f"c[1][{i}]") for i, rate in enumerate(self._series.rates)]
        return f"""{self._block(source, self._point(), outputs)}
            V defect=h*h*{self._norm("c[1][{i}]-slope[{i}]")};
            STATUS=PICK(busy&~(defect<=allowed*({_DEFECT**2}.0*order*order)),ALL({Status.NAN:d}),STATUS);
            busy=(STATUS==0.0)&(TIME<goal);
            if (!ANY(busy)) break;"""

    def _expand(self, source: Source) -> str:
        """Fill in the higher coefficients."""
        series = self._series
        column = self._column
        lines = ["for (long long k=1;k<order;k++) { V *const now=c[k], *const after=c[k+1];"]
        sums = [(f"s{k}", column[a], column[b]) for k, (_, a, b) in enumerate(series.sums)]
        for first in range(0, len(sums), _SIDE_BY_SIDE):
            group = sums[first : first + _SIDE_BY_SIDE]
            lines += [f"V {name}={{0}};" for name, _, _ in group]
            lines += ["for (long long j=1;j<k;j++) { const V *up=c[j], *down=c[k-j];"]
            lines += [*(f"{name}+=up[{a}]*down[{b}];" for name, a, b in group), "}"]
        share = ca.SX.sym("share")
        inputs = [(series.order, "degree"), (series.inverse, "ALL(inverse[k])"), (series.is_first, "is_first")]
        inputs += [(share, "share"), *((x.term, f"now[{i}]") for i, x in enumerate(series.states))]
        inputs += [(symbol, f"c[0][{column[node]}]") for symbol, node in series.firsts]
        inputs += [(symbol, f"c[k-1][{column[node]}]") for symbol, node in series.previous]
        inputs += [(symbol, f"s{k}") for k, (symbol, _, _) in enumerate(series.sums)]
        outputs = [(node.term, f"now[{column[node]}]") for node in self._inner]
        outputs += [(share * rate.term, f"after[{i}]") for i, rate in enumerate(series.rates)]
        lines += ["const V degree=ALL((double)k), is_first=TRUTH(degree==1.0), share=ALL(inverse[k+1]);"]
        return "\n".join([*lines, self._block(source, inputs, outputs), "}"])

    def _choose_step(self) -> str:
        """Also keep a step from taking the state, or the argument of a function with flat tails, far at once."""
        lines = [
            f"V size={self._norm('c[0][{i}]')}, last={self._norm('c[order][{i}]')};",
            f"allowed=TOLERANCE*({stepper.SMALL_STATE}+size); h=ROOT(allowed,last,order);",
            f"LIMIT(ROOT(allowed,{self._norm('c[order-1][{i}]')},order-1));",
            *(f"LIMIT(ROOT({_STRIDE**2}.0*(1.0+size),{self._norm(f'c[{k}][{{i}}]')},{k}));" for k in (1, 2)),
        ]
        for i in (self._column[node] for node in self._series.watched):
            stride = f"{_TAIL_STRIDE**2}.0+{_TAIL_SHARE**2}*c[0][{i}]*c[0][{i}]"
            lines += [f"LIMIT(ROOT({stride},c[{k}][{i}]*c[{k}][{i}],{k}));" for k in (1, 2)]
        for i in range(self._system.checked, self._size):
            lines.append(_own_limit(i, "order", _INTEGRAL_SHARE))
        # The states' error does not see the series of a surface either.
        lines += [_own_limit(i, last, 1) for i in self._surfaces for last in ("order-2", "order-1")]
        crossing = ""
        if self._surfaces:
            # Past a jump the slope is no longer that of the series, so that step goes unchecked.
            crossing = f"""h=PICK(goal-TIME<h,goal-TIME+FLOOR,h); M switched={{0}};
                {crossings.first_crossing(self._surfaces, _MAX_ORDER)}
                allowed=PICK(switched,ALL(__builtin_inf()),allowed);"""
        return f"""{" ".join(lines)}
            M sound=(last<__builtin_inf())&(h>FLOOR);
            STATUS=PICK(busy&~sound,ALL({Status.NAN:d}),STATUS); busy&=sound;
            STEP=PICK(busy,h,STEP); {crossing}
            V end=TIME+h; end=PICK(busy,PICK(end<goal,end,goal),TIME); h=end-TIME;"""

    def _record(self) -> str:
        """Write the states at the output times within the step. Each lane is at its own place among them."""
        return f"""for (;;) {{
            V when=EACH(times,next); M due=busy&(when<=end);
            if (!ANY(due)) break;
            V s=when-TIME, {self._each("y{i}=c[order][{i}]", ",")};
            for (long long k=order-1;k>=0;k--) {{ {self._each("y{i}=y{i}*s+c[k][{i}];")} }}
            V shown[]={{{self._each("offset[{i}]+scale[{i}]*y{i}", ",")}}};

            for (int l=0;l<live;l++) {{
                double *row=due[l]?records+((b+l)*outputs+next[l])*{self._size}:spare;
                {self._each("row[{i}]=((double*)shown)[{i}*W+l];")}
            }}
            next-=due; }}"""

    def _advance(self) -> str:
        """Move to the step's end, note the series' slope there, and see whether the run is over."""
        return f"""V {self._each("y{i}=c[order][{i}], d{i}={{0}}", ",")};
            for (long long k=order-1;k>=0;k--) {{ {self._each("d{i}=d{i}*h+y{i}; y{i}=y{i}*h+c[k][{i}];")} }}
            {self._each("slope[{i}]=d{i}; c[0][{i}]=PICK(busy,y{i},c[0][{i}]);")}
            TIME=end; BUDGET-=TRUTH(busy); size={self._norm("y{i}")};
            STATUS=PICK(busy&(BUDGET<=0.0),ALL({Status.STALLED:d}),STATUS);
            STATUS=PICK(busy&(size<REST),ALL({Status.SETTLED:d}),STATUS);
            STATUS=PICK(busy&(size>ESCAPE),ALL({Status.ESCAPED:d}),STATUS);"""
