"""C that ends a Taylor step just past the first zero of any surface, for `taylor.Taylor`.

Along the step, each surface g is a polynomial. It has no more zeros than its Bernstein coefficients have changes of
sign, and equally many if that is 0 or 1. So the step is halved until one of those holds, and Newton's method then finds
the zero. No pulse is too short for this.
"""

from collections.abc import Sequence

from workbench.codegen.stepper import Status

_OVERSHOOT = 1e-3  # of the tolerance, as a share of the step: enough to land on the far side in spite of rounding
_MOST_ITERATIONS = 60  # as many as bisection needs, which guards Newton's method
_SLIVER = 1e-7  # of a full step
_MOST_SLIVERS = 12  # in a row. More mean a sliding mode, or noise about a surface

PREAMBLE = "V slivers={0}, tolerance; for (int l=0;l<W;l++) tolerance[l]=__builtin_sqrt(TOLERANCE[l]);"


def first_crossing(columns: Sequence[int], most_order: int) -> str:
    """C that shortens `h`, and sets `switched` in each lane whose step then ends just past a surface."""
    listed = ",".join(map(str, columns))
    return f"""const V past=FLOOR+{_OVERSHOOT}*tolerance*h; const long long n=order-1;
        for (int at=0;at<{len(columns)};at++) {{ const int g=(const int[]){{{listed}}}[at];
            V swing={{0}}; for (long long k=n;k>0;k--) swing=(swing+ABS(c[k][g]))*h;
            M near=busy&(swing>=ABS(c[0][g]))&(swing>0.0);
            if (!ANY(near)) continue;
            M on=near&(c[0][g]==0.0); h=PICK(on&(past<h),past,h); switched|=on; near&=~on;
            const V side=PICK(c[0][g]<0.0,ALL(-1.0),ALL(1.0));
            {_isolate(most_order)}
            if (!ANY(near)) continue;
            {_refine()}
            switched|=near; h=PICK(near&(s+past<h),s+past,h);
        }}
        slivers=PICK(switched&(h<{_SLIVER}*STEP),slivers+1.0,ALL(0.0));
        STATUS=PICK(slivers>{_MOST_SLIVERS}.0,ALL({Status.NAN:d}),STATUS); busy&=STATUS==0.0;"""


def _isolate(most_order: int) -> str:
    """Halve `h` until g has one zero at most. `near` is then whether it has one, and `s` a guess of where."""
    return f"""V s;
        for (;;) {{
            V hull[{most_order}], power=side, count={{0}}, place={{0}};
            for (long long k=0;k<=n;k++) {{ hull[k]=c[k][g]*power; power*=h*((k+1)*inverse[n-k]); }}
            for (long long j=1;j<=n;j++) for (long long k=n;k>=j;k--) hull[k]+=hull[k-1];
            V before=hull[0], after=hull[n];
            for (long long k=n;k>0;k--) {{
                M changes=(hull[k]>0.0)^(hull[k-1]>0.0); count+=TRUTH(changes);
                place=PICK(changes,ALL(k-1.0),place);
                before=PICK(changes,hull[k-1],before); after=PICK(changes,hull[k],after); }}
            M several=near&(count>1.0)&(h>past);
            if (!ANY(several)) {{ near&=count>0.0; s=h*inverse[n]*(place+before/(before-after)); break; }}
            h=PICK(several,0.5*h,h); }}"""


def _refine() -> str:
    """Newton's method on `s`, within a bracket. A lane that is done stops, so its neighbours cannot change it."""
    return f"""V low={{0}}, high=h; M open=near;
        for (int i=0;i<{_MOST_ITERATIONS} && ANY(open);i++) {{
            V value=c[n][g], rate={{0}};
            for (long long k=n-1;k>=0;k--) {{ rate=rate*s+value; value=value*s+c[k][g]; }}
            M early=value*side>0.0; low=PICK(early,s,low); high=PICK(early,high,s);
            V newton=s-value/rate, better=PICK((newton>=low)&(newton<=high),newton,0.5*(low+high));
            M done=ABS(better-s)<=0.5*past; s=PICK(open,better,s); open&=~done; }}"""
