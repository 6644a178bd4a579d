"""`controller_start` and `controller_step`: the firmware's equations, inside its checks and its fallback."""

from workbench.codegen.firmware import Runtime
from workbench.codegen.rounding import firmware_rounding
from workbench.export.c_text import Dialect, function, indented


def state_type(runtime: Runtime, c: Dialect) -> str:
    """The definition of `controller_state`."""
    firmware = runtime.firmware
    fields = ["int running; /* 0 after a fault, until the next good measurement starts the memory again */"]
    if firmware.memory:
        fields.append(f"{c.real} memory[{len(firmware.memory)}];")
    if firmware.sent:
        fields.append(f"{c.real} sent[{len(firmware.sent)}][{c.macro}_INPUTS]; /* the last outputs, newest first */")
    return "\n".join(["typedef struct {", *indented(fields), f"}} {c.prefix}_state;", ""])


def start_signature(c: Dialect) -> str:
    return f"void {c.prefix}_start({c.prefix}_state *state, const {c.real} y[{c.macro}_SENSORS])"


def step_signature(c: Dialect) -> str:
    y = f"const {c.real} y[{c.macro}_SENSORS]"
    u = f"{c.real} u[{c.macro}_INPUTS]"
    return f"int {c.prefix}_step({c.prefix}_state *state, {y}, const {c.real} *setpoint, {u})"


def definitions(runtime: Runtime, c: Dialect) -> list[str]:
    """The two functions, after the tables and the static functions that they use."""
    low, high = runtime.measurement_ranges.T
    tables = {"resting_input": runtime.resting_input, "sensor_low": low, "sensor_high": high}
    if runtime.tracked:
        low, high = runtime.setpoint_ranges.T
        tables |= {"setpoint_low": low, "setpoint_high": high, "setpoint_default": runtime.default_setpoints}
    return [
        *(f"static const {c.real} {c.prefix}_{name}[] = {c.array(values)};" for name, values in tables.items()),
        "",
        _check(c),
        _restart(runtime, c),
        _equations(runtime, c),
        _start(runtime, c),
        _step(runtime, c),
    ]


def input_body(runtime: Runtime, c: Dialect) -> list[str]:
    """Of `controller_input`, for firmware that is static. It has no fallback outside the domain."""
    states = runtime.plant.x
    y = ", ".join(f"x[{states.index(x)}]" for x in runtime.measured)
    return [
        f"const {c.real} y[] = {{{y}}};",
        f"{c.real} next[{c.macro}_INPUTS];",
        f"int i, valid = {c.prefix}_check(y) != {c.macro}_NOT_FINITE && {c.prefix}_equations(NULL, y, NULL, next);",
        f"for (i = 0; i < {c.macro}_INPUTS; i++) u[i] = valid ? next[i] : {c.prefix}_resting_input[i];",
    ]


def _check(c: Dialect) -> str:
    body = [
        f"int i, status = {c.macro}_OK;",
        f"for (i = 0; i < {c.macro}_SENSORS; i++) {{",
        f"  if (!{c.call('finite', 'y[i]')}) return {c.macro}_NOT_FINITE;",
        f"  if (y[i] < {c.prefix}_sensor_low[i] || y[i] > {c.prefix}_sensor_high[i])",
        f"    status = {c.macro}_OUTSIDE_DOMAIN;",
        "}",
        "return status;",
    ]
    return function(f"static int {c.prefix}_check(const {c.real} *y)", body)


def _restart(runtime: Runtime, c: Dialect) -> str:
    firmware = runtime.firmware
    operations = firmware_rounding(firmware, c.precision).start.operations
    body = c.statements(
        operations, _elements("y", len(runtime.measured)), _elements("state->memory", len(firmware.memory))
    )
    signature = f"static void {c.prefix}_restart({c.prefix}_state *state, const {c.real} *y)"
    return function(signature, [*body, "state->running = 1;", "(void)y;"])


def _equations(runtime: Runtime, c: Dialect) -> str:
    """Writes the outputs and then the next memory to `next`, and returns whether they are all finite."""
    firmware = runtime.firmware
    sent = [
        name for age in range(len(firmware.sent)) for name in _elements(f"state->sent[{age}]", len(firmware.output))
    ]
    memory = _elements("state->memory", len(firmware.memory))
    arguments = [*memory, *sent, *_elements("y", len(runtime.measured)), *_elements("wanted", len(runtime.tracked))]
    results = len(firmware.output) + len(firmware.memory)
    operations = firmware_rounding(firmware, c.precision).step.operations
    body = [
        "int i;",
        *c.statements(operations, arguments, _elements("next", results)),
        "(void)state, (void)y, (void)wanted;",
        f"for (i = 0; i < {results}; i++) if (!{c.call('finite', 'next[i]')}) return 0;",
        "return 1;",
    ]
    parameters = f"const {c.prefix}_state *state, const {c.real} *y, const {c.real} *wanted, {c.real} *next"
    return function(f"static int {c.prefix}_equations({parameters})", body)


def _start(runtime: Runtime, c: Dialect) -> str:
    firmware = runtime.firmware
    body = []
    if firmware.sent:
        body += ["int i, age;", f"for (age = 0; age < {len(firmware.sent)}; age++)"]
        body += [f"  for (i = 0; i < {c.macro}_INPUTS; i++) state->sent[age][i] = {c.prefix}_resting_input[i];"]
    body += [f"{c.prefix}_restart(state, y);", f"state->running = {c.prefix}_check(y) == {c.macro}_OK;"]
    return function(start_signature(c), body)


def _step(runtime: Runtime, c: Dialect) -> str:
    firmware = runtime.firmware
    inputs = f"{c.macro}_INPUTS"
    body = [
        f"{c.real} next[{inputs} + {len(firmware.memory)}] = {{0}};",
        f"int i, status = {c.prefix}_check(y), valid = status == {c.macro}_OK;",
        *(_setpoints(c) if runtime.tracked else [f"const {c.real} *wanted = setpoint;"]),
        f"if (valid && !state->running) {c.prefix}_restart(state, y);",
        f"state->running = valid && {c.prefix}_equations(state, y, wanted, next);",
        f"if (valid && !state->running) status = {c.macro}_NO_RESULT;",
        f"for (i = 0; i < {inputs}; i++) u[i] = state->running ? next[i] : {c.prefix}_resting_input[i];",
    ]
    if firmware.memory:
        kept = f"state->running ? next[{inputs} + i] : 0"
        body.append(f"for (i = 0; i < {len(firmware.memory)}; i++) state->memory[i] = {kept};")
    if firmware.sent:
        shift = f"  for (age = {len(firmware.sent) - 1}; age > 0; age--) state->sent[age][i] = state->sent[age - 1][i];"
        older = ["  int age;", shift] if len(firmware.sent) > 1 else []
        body += [f"for (i = 0; i < {inputs}; i++) {{", *older, "  state->sent[0][i] = u[i];", "}"]
    return function(step_signature(c), [*body, "return status;"])


def _setpoints(c: Dialect) -> list[str]:
    low = f"{c.prefix}_setpoint_low[i]"
    high = f"{c.prefix}_setpoint_high[i]"
    return [
        f"{c.real} wanted[{c.macro}_SETPOINTS];",
        f"for (i = 0; i < {c.macro}_SETPOINTS; i++) {{",
        f"  const int given = setpoint && {c.call('finite', 'setpoint[i]')};",
        f"  wanted[i] = given ? setpoint[i] : {c.prefix}_setpoint_default[i];",
        f"  if (valid && (!given || wanted[i] < {low} || wanted[i] > {high})) status = {c.macro}_BAD_SETPOINT;",
        f"  wanted[i] = {c.call('max', low, c.call('min', high, 'wanted[i]'))};",
        "}",
    ]


def _elements(array: str, count: int) -> list[str]:
    return [f"{array}[{k}]" for k in range(count)]
