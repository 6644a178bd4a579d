import pytest
import sympy as sp
from rigs_on_hardware import POLICY, gust, load, mass, u, v, x

import workbench as wb
from workbench.export.deploy import check_deployable
from workbench.model.hardware import check_hardware

BOX = {x: (-1, 1), v: (-1, 1)}


@pytest.mark.parametrize(
    ("period", "delay", "holds"),
    [
        (0.1, 0, [("1/10", 0)]),
        (0.1, 3 * 0.1, [("1/10", 3)]),
        (0.1, 0.03, [("3/100", 1), ("7/100", 0)]),
        (0.1, 0.28, [("2/25", 3), ("1/50", 2)]),
    ],
)
def test_when_each_output_acts(period, delay, holds):
    checked = check_hardware(wb.Hardware(period, delay), mass())
    assert [(str(duration), age) for duration, age in checked.holds] == holds


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"period": 0}, "period must be a number above zero"),
        ({"delay": -0.1}, "zero or more"),
        ({"delay": 20}, "200 periods in the delay"),
        ({"precision": "half"}, '"double" or "float"'),
        ({"sensors": {}}, "sensors is empty"),
        ({"sensors": [x]}, "must be a dict"),
        ({"sensors": {u: 0.1}}, "keys must be among: x, v"),
        ({"sensors": {x: -0.1}}, "sensor of x"),
        ({"disturbances": {load: (-1, 1)}}, "both parameter_ranges and disturbances"),
        ({"disturbances": {gust: (1, 2)}}, "leaves out its value"),
        ({"setpoints": {x: (0, 3)}}, "not strictly inside its domain"),
        ({"setpoints": {v: (-0.5, 0.5)}}, "cannot hold a set point of v"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.Controller(mass(), POLICY, hardware=wb.Hardware(**{"period": 0.1, **options}))


def refusal(plant, **hardware):
    with pytest.raises(wb.InputError) as error:
        wb.Controller(plant, {u: -x - v}, hardware=wb.Hardware(**{"period": 0.1, **hardware}))
    return str(error.value)


def test_a_speed_sensor_cannot_see_the_position():
    assert "cannot see the mode in x," in refusal(wb.Plant({x: v, v: u}, [u], domain=BOX), sensors={v: 0.01})


def test_sampling_at_half_a_turn_hides_the_speed():
    assert "miss the mode in v" in refusal(wb.Plant({x: v, v: u - x}, [u], domain=BOX), period=sp.pi, sensors={x: 0})


def test_one_input_holds_one_set_point():
    plant = wb.Plant({x: u - x, v: x - v}, [u], domain=BOX)
    assert "moves v independently of x" in refusal(plant, setpoints={x: (-0.1, 0.1), v: (-0.1, 0.1)})


def test_a_set_point_beyond_the_actuator():
    """sin(0.8) = 0.717 needs more than the limit, and sin(0.7) = 0.644 does not."""
    plant = wb.Plant({x: v, v: sp.sin(x) + u}, [u], domain=BOX, input_limits={u: (-0.7, 0.7)})
    message = refusal(plant, setpoints={x: (0, 0.8)})
    assert "cannot hold x = 0.8" in message
    assert "range of u" in message
    check_deployable(plant, wb.Hardware(0.1, setpoints={x: (0, 0.7)}))


def test_a_discrete_plant_needs_whole_steps():
    plant = wb.Plant({x: x + v / 10, v: v + u / 10}, [u], domain=BOX, dt=0.1)
    assert "steps every 0.1 s" in refusal(plant, period=0.05)
    assert "whole steps" in refusal(plant, delay=0.15)


def test_a_delay_in_the_wrong_unit():
    assert "in seconds" in refusal(wb.Plant({x: v, v: 100 * x + u}, [u], domain=BOX), period=1, delay=5)
