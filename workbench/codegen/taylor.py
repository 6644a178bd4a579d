"""The fast stepper: long steps along a Taylor series, which also gives the states between them.

A step is as long as keeps the series' last two terms within the tolerance, and ends at any kink or jump. At its end,
the series' slope is checked against the equations. A run that fails the check, meets NaN or chatters is marked
`Status.NAN` for another stepper to repeat.
"""

import math

import casadi as ca
import numpy as np

from workbench.codegen import convolution, crossings, native, stepper
from workbench.codegen.emit import SHARED, Source
from workbench.codegen.nodes import Node
from workbench.codegen.schemes import System
from workbench.codegen.series import Series
from workbench.codegen.stepper import CONTROLS, Batch, Status

MAX_SUMS = 80  # each costs about half the order's square, so past this many a Runge-Kutta step is cheaper
# The cheapest order is about the number of digits times this, unless held inputs keep the steps short anyway.
_ORDER_PER_DIGIT = 1.8
_MIN_ORDER = 8
_MAX_ORDER = 24
_DEFECT = 4  # times the order, by which a series' slope is less accurate than its value
_STRIDE = 3  # domains, or times its distance from rest, that the first terms may move the state in one step
# The argument of a function with flat tails may move by this much, plus a share of its distance from zero.
_TAIL_STRIDE = 2
_TAIL_SHARE = 0.4
_LEADING_TERMS = 5  # that give a node's size, since a cost may start with the fourth power of time
_INTEGRAL_SHARE = 0.03  # of the tolerance, since the errors of an integral add up and never decay
_WHOLE = np.arange(_MAX_ORDER + 1.0)
_INVERSE = 1 / np.maximum(_WHOLE, 1)
# Given more constants than this, the compiler would spread each over a vector once, and spill those to memory. Behind a
# pointer that it cannot follow they stay single numbers, which is quicker both to run and to compile.
_HOISTED = 24
_UNHOISTED = 'const double *opaque=arrays[4]; __asm__ volatile("":"+r"(opaque)); const double *const shared=opaque;'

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
        stored = [*series.states, *series.surfaces]
        stored += [node for _, a, b, _ in series.sums for node in (a, b)]
        self._expanded = set(stored)  # the others are needed only at the first orders
        stored += series.watched
        stored += [node for _, node in series.firsts]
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
        first = batch.offset + batch.scale * batch.carry[:, : self._size]
        records = batch.run(self._native, (order, len(ends)), (ends, _WHOLE, _INVERSE))
        records[:, 0] = first
        return records

    def _loop(self, source: Source) -> str:
        size = self._size
        carry = size + CONTROLS
        source.declare(
            f"static __attribute__((noinline)) V norm(const V *x) {{ V sum={{0}};"
            f" for (int i=0;i<{self._system.checked};i++) sum+=x[i]*x[i]; return sum; }}"
        )
        waves = len(self._series.waves) | 1
        body = native.blocks(
            native.gather("carry", "carries", carry),
            f"__builtin_memcpy(c[0],carry,sizeof(V[{size}]));",
            "M next={0}; next+=1;",
            crossings.PREAMBLE if self._surfaces else "",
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
            f"__builtin_memcpy(carry,c[0],sizeof(V[{size}]));",
            native.scatter("carry", "carries", carry),
        )
        return "\n".join(
            [
                stepper.PREAMBLE + _MACROS,
                *(f"#define {name} carry[{carry + getattr(stepper, name)}]" for name in stepper.CONTROL_NAMES),
                "const long long order=counts[5], *const ends=(long long*)arrays[8];",
                "const double *const whole=arrays[9], *const inverse=arrays[10];",
                f"double powers[{_MAX_ORDER + 1}][{waves}]; V starts[2][{waves}];",
                f"V c[{_MAX_ORDER + 1}][{len(self._column) | 1}], carry[{carry}], held[{len(self._held) + 1}];",
                f"V slope[{size}]={{0}}; double spare[{size}];",
                self._wave_powers(source),
                body,
            ]
        )

    def _each(self, form: str, joint: str = " ") -> str:
        return joint.join(form.format(i=i) for i in range(self._size))

    def _block(self, source: Source, inputs: list[tuple[ca.SX, str]], outputs: list[tuple[ca.SX, str]]) -> str:
        symbols = ca.vertcat(*(symbol for symbol, _ in inputs), self._system.held)
        values = ca.vertcat(*(value for value, _ in outputs))
        function = ca.Function("part", [symbols, self._system.shared], [values], ["in", SHARED], ["out"], {"cse": True})
        return source.block(function, [name for _, name in inputs] + self._held, [name for _, name in outputs])

    def _point(self) -> list[tuple[ca.SX, str]]:
        return [(self._system.t, "TIME"), *((x.value, f"c[0][{i}]") for i, x in enumerate(self._series.states))]

    def _wave_powers(self, source: Source) -> str:
        """Tabulate each wave's `power`, which is the same at every step."""
        waves = self._series.waves
        if not waves:
            return ""
        # Each order multiplies by the slope over k, and each even one by the sign too. `starts` is free until a step.
        factors = [(wave.sign * wave.slope, f"starts[0][{i}]") for i, wave in enumerate(waves)]
        factors += [(wave.slope, f"starts[1][{i}]") for i, wave in enumerate(waves)]
        return f"""{self._block(source, [], factors)}
            for (int i=0;i<{len(waves)};i++) {{ double power=1;
                for (long long k=1;k<order;k++) powers[k][i]=power*=starts[k&1][i][0]*inverse[k]; }}"""

    def _begin(self, source: Source) -> str:
        """Evaluate the equations, check the last step against them, and stop if no run has further to go."""
        outputs = [(node.value, f"c[0][{self._column[node]}]") for node in self._inner]
        outputs += [(rate.value, f"c[1][{i}]") for i, rate in enumerate(self._series.rates)]
        for i, wave in enumerate(self._series.waves):
            outputs += [(start, f"starts[{parity}][{i}]") for parity, start in enumerate(wave.starts)]
        return f"""{self._block(source, self._point(), outputs)}
            for (int i=0;i<{self._size};i++) slope[i]-=c[1][i];
            V defect=h*h*norm(slope);
            STATUS=PICK(busy&~(defect<=allowed*({_DEFECT**2}.0*order*order)),ALL({Status.NAN:d}),STATUS);
            busy=(STATUS==0.0)&(TIME<goal);
            if (!ANY(busy)) break;"""

    def _expand(self, source: Source) -> str:
        """Fill in the higher coefficients."""
        series = self._series
        column = self._column
        sums = [convolution.Sum(column[a], column[b], weighted) for _, a, b, weighted in series.sums]
        share = ca.SX.sym("share")
        inputs = [(series.order, "degree"), (series.inverse, "ALL(inverse[k])"), (series.is_first, "is_first")]
        inputs += [(share, "share"), *((x.term, f"now[{i}]") for i, x in enumerate(series.states))]
        inputs += [(symbol, f"c[0][{column[node]}]") for symbol, node in series.firsts]
        inputs += [(symbol, f"s{i}") for i, (symbol, *_) in enumerate(series.sums)]
        for i, wave in enumerate(series.waves):
            inputs += [(wave.power, f"ALL(powers[k][{i}])"), (wave.start, f"starts[k&1][{i}]")]
        outputs = [(node.term, f"now[{column[node]}]") for node in self._inner if node in self._expanded]
        # Only two orders of a watched node are read. The rest overwrite one row, which spares the processor's cache.
        brief = [node for node in series.watched if node not in self._expanded]
        outputs += [(node.term, f"c[k<3?k:3][{column[node]}]") for node in brief]
        outputs += [(share * rate.term, f"after[{i}]") for i, rate in enumerate(series.rates)]
        return f"""{convolution.declare(sums)}
            for (long long k=1;;k++) {{ V *const now=c[k], *const after=c[k+1];
                {_UNHOISTED if self._system.shared.numel() > _HOISTED else ""}
                const V degree=ALL(whole[k]), is_first=TRUTH(degree==1.0), share=ALL(inverse[k+1]);
                {self._block(source, inputs, outputs)}
                if (k+1==order) break;
                {convolution.advance(sums)} }}"""

    def _choose_step(self) -> str:
        """Also keep a step from taking the state, or the argument of a function with flat tails, far at once."""
        lines = [
            "V size=norm(c[0]), last=norm(c[order]);",
            f"allowed=TOLERANCE*({stepper.SMALL_STATE}+size); h=ROOT(allowed,last,order);",
            "LIMIT(ROOT(allowed,norm(c[order-1]),order-1));",
            "for (int k=1;k<=2;k++) {",
            f"LIMIT(ROOT({_STRIDE**2}.0*(1.0+size),norm(c[k]),k));",
        ]
        for i in (self._column[node] for node in self._series.watched):
            stride = f"{_TAIL_STRIDE**2}.0+{_TAIL_SHARE**2}*c[0][{i}]*c[0][{i}]"
            lines.append(f"LIMIT(ROOT({stride},c[k][{i}]*c[k][{i}],k));")
        lines.append("}")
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
            TIME=end; BUDGET-=TRUTH(busy); size=norm(c[0]);
            STATUS=PICK(busy&(BUDGET<=0.0),ALL({Status.STALLED:d}),STATUS);
            STATUS=PICK(busy&(size<REST),ALL({Status.SETTLED:d}),STATUS);
            STATUS=PICK(busy&(size>ESCAPE),ALL({Status.ESCAPED:d}),STATUS);"""
