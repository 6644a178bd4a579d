"""Problems for `exploration.py` that are not among the shipped models."""

import sympy as sp

import workbench as wb


def linear_cart_pole():
    p, v, th, w, u = sp.symbols("p v th w u")
    rates = {p: v, v: u - 0.981 * th, th: w, w: 21.582 * th - 2 * u}
    plant = wb.Plant(rates, [u], domain=dict.fromkeys(rates, (-1, 1)), input_limits={u: (-10, 10)})
    return wb.Problem(plant, p**2 + v**2 + th**2 + w**2 + u**2)


def cascaded_tanks():
    """A pump fills one tank, which drains into a second. Levels are in centimetres."""
    upper, lower, pump = sp.symbols("upper lower pump")
    rates = {upper: 0.25 * pump - 0.25 * sp.sqrt(upper), lower: 0.25 * sp.sqrt(upper) - 0.25 * sp.sqrt(lower)}
    plant = wb.Plant(
        rates,
        [pump],
        domain=dict.fromkeys(rates, (6, 26)),
        equilibrium={upper: 16, lower: 16, pump: 4},
        input_limits={pump: (0, 10)},
    )
    return wb.Problem(plant, (upper - 16) ** 2 / 10 + (lower - 16) ** 2 + (pump - 4) ** 2)


def generator():
    """The flux-decay model of a synchronous machine on an infinite bus, steered by its field voltage."""
    angle, slip, flux, field = sp.symbols("angle slip flux field")
    rates = {
        angle: slip,
        slip: 40 * (sp.sin(sp.Rational(7, 10)) - flux * sp.sin(angle)) - slip,
        flux: (field - 1.5 - 2.5 * (flux - 1) + 1.5 * (sp.cos(angle) - sp.cos(sp.Rational(7, 10)))) / 5,
    }
    plant = wb.Plant(
        rates,
        [field],
        domain={angle: (0.3, 1.1), slip: (-2, 2), flux: (0.7, 1.3)},
        equilibrium={angle: 0.7, slip: 0, flux: 1, field: 1.5},
        input_limits={field: (-3, 6)},
    )
    return wb.Problem(plant, 10 * (angle - 0.7) ** 2 + slip**2 + 10 * (flux - 1) ** 2 + (field - 1.5) ** 2 / 2)


def synchronous_motor():
    """A permanent-magnet motor at standstill in its rotor's frame, in amperes, volts and radians a second."""
    i_d, i_q, speed, v_d, v_q = sp.symbols("i_d i_q speed v_d v_q")
    rates = {
        i_d: (v_d - i_d) / 0.005 + 3 * speed * i_q,
        i_q: (v_q - i_q - 0.15 * speed) / 0.005 - 3 * speed * i_d,
        speed: (0.225 * i_q - 0.001 * speed) / 0.0005,
    }
    domain = {i_d: (-5, 5), i_q: (-5, 5), speed: (-40, 40)}
    plant = wb.Plant(rates, [v_d, v_q], domain=domain, input_limits=dict.fromkeys((v_d, v_q), (-24, 24)))
    return wb.Problem(plant, i_d**2 + i_q**2 + speed**2 / 20 + (v_d**2 + v_q**2) / 5)


def fishery():
    """Prey and predators from season to season, by Ricker's growth. Effort takes a share of the predators."""
    prey, predators, effort = sp.symbols("prey predators effort")
    following = {
        prey: prey * sp.exp(0.8 - 0.4 * prey - 0.4 * predators),
        predators: predators * sp.exp(0.5 * (prey - 1)) * (1.3 - effort),
    }
    plant = wb.Plant(
        following,
        [effort],
        dt=1,
        domain=dict.fromkeys(following, (0.6, 1.4)),
        equilibrium={prey: 1, predators: 1, effort: 0.3},
        input_limits={effort: (0, 0.6)},
    )
    return wb.Problem(plant, (prey - 1) ** 2 + (predators - 1) ** 2 + 2 * (effort - 0.3) ** 2)


def flexible_joint():
    """A hanging link that a motor turns through a spring."""
    link, link_rate, motor, motor_rate, torque = sp.symbols("link link_rate motor motor_rate torque")
    rates = {
        link: link_rate,
        link_rate: -10 * sp.sin(link) - 20 * (link - motor) - 0.2 * link_rate,
        motor: motor_rate,
        motor_rate: 50 * (link - motor) - motor_rate + 20 * torque,
    }
    domain = {link: (-1, 1), link_rate: (-4, 4), motor: (-1.5, 1.5), motor_rate: (-8, 8)}
    plant = wb.Plant(rates, [torque], domain=domain, input_limits={torque: (-5, 5)})
    return wb.Problem(plant, 10 * link**2 + link_rate**2 + motor**2 + motor_rate**2 / 10 + torque**2)


def bioreactor():
    """Biomass and substrate in a chemostat with Monod's growth, steered by the dilution and the feed. In hours."""
    biomass, substrate, dilution, feed = sp.symbols("biomass substrate dilution feed")
    growth = 0.6 * substrate / (1 + substrate)
    rates = {biomass: (growth - dilution) * biomass, substrate: feed - dilution * substrate - 2 * growth * biomass}
    plant = wb.Plant(
        rates,
        [dilution, feed],
        domain={biomass: (1.5, 2.5), substrate: (0.4, 1.6)},
        equilibrium={biomass: 2, substrate: 1, dilution: 0.3, feed: 1.5},
        input_limits={dilution: (0, 0.6), feed: (0, 3)},
    )
    return wb.Problem(plant, (biomass - 2) ** 2 + (substrate - 1) ** 2 + 10 * (dilution - 0.3) ** 2 + (feed - 1.5) ** 2)


def ship():
    """Norrbin's model of a course-unstable ship's heading, with a rudder that lags its command. Time is in seconds."""
    heading, turn, rudder, command = sp.symbols("heading turn rudder command")
    rates = {heading: turn, turn: (0.1 * rudder + 0.2 * turn - 300 * turn**3) / 10, rudder: (command - rudder) / 3}
    domain = {heading: (-0.5, 0.5), turn: (-0.05, 0.05), rudder: (-0.6, 0.6)}
    plant = wb.Plant(rates, [command], domain=domain, input_limits={command: (-0.6, 0.6)})
    return wb.Problem(plant, heading**2 + 50 * turn**2 + command**2)


def room():
    """Air and wall temperatures above the outside's, with a valve that lets in water 50 K above it. In hours."""
    air, wall, valve = sp.symbols("air wall valve")
    rates = {air: 6 * valve * (50 - air) - 14 * (air - wall) - air, wall: 0.6 * (air - wall) - 0.2 * wall}
    plant = wb.Plant(
        rates,
        [valve],
        domain={air: (15, 25), wall: (12, 18)},
        equilibrium={air: 20, wall: 15, valve: 0.5},
        input_limits={valve: (0, 1)},
    )
    return wb.Problem(plant, (air - 20) ** 2 + (wall - 15) ** 2 + 50 * (valve - 0.5) ** 2)


def lane_keeping():
    """A kinematic bicycle at 10 m/s, with a wheelbase of 2.5 m, steered by the rate of its wheels' angle."""
    offset, heading, wheels, rate = sp.symbols("offset heading wheels rate")
    rates = {offset: 10 * sp.sin(heading), heading: 4 * sp.tan(wheels), wheels: rate}
    domain = {offset: (-1.5, 1.5), heading: (-0.4, 0.4), wheels: (-0.3, 0.3)}
    plant = wb.Plant(rates, [rate], domain=domain, input_limits={rate: (-1, 1)})
    return wb.Problem(plant, offset**2 + 4 * heading**2 + wheels**2 + 4 * rate**2)


def compressor():
    """Moore and Greitzer's model of surge, with the flow and the pressure measured from the characteristic's peak."""
    flow, pressure, throttle = sp.symbols("flow pressure throttle")
    rates = {flow: -pressure - 1.5 * flow**2 - 0.5 * flow**3, pressure: flow - throttle}
    plant = wb.Plant(rates, [throttle], domain=dict.fromkeys(rates, (-0.5, 0.5)), input_limits={throttle: (-1, 1)})
    return wb.Problem(plant, flow**2 + pressure**2 + throttle**2)


def glucose():
    """Bergman's minimal model, in hours: glucose in mmol/l, insulin's action, and insulin in mU/l under a pump."""
    sugar, action, insulin, pump = sp.symbols("sugar action insulin pump")
    rates = {
        sugar: -1.7 * (sugar - 5) - action * sugar,
        action: -1.5 * action + 0.047 * (insulin - 15),
        insulin: -5.6 * insulin + 84 * pump,
    }
    plant = wb.Plant(
        rates,
        [pump],
        domain={sugar: (4, 6.5), action: (-0.4, 0.4), insulin: (0, 35)},
        equilibrium={sugar: 5, action: 0, insulin: 15, pump: 1},
        input_limits={pump: (0, 3)},
    )
    return wb.Problem(plant, 4 * (sugar - 5) ** 2 + action**2 + (insulin - 15) ** 2 / 400 + (pump - 1) ** 2)


# Nothing in the design or the learner may be chosen by its results on these.
NOT_TUNED_ON = (ship, bioreactor, lane_keeping, compressor, glucose)
