"""An exothermic stirred-tank reactor, held by its coolant at its unstable point. In mol/L, kelvin and seconds."""

import sympy as sp

import workbench as wb

concentration, temperature, coolant = sp.symbols("concentration temperature coolant")
k0, activation, cooling = sp.symbols("k0 activation cooling")
dilution, heating = 1 / sp.Integer(60), 209.2  # tank volumes per second, and kelvin per mol/L that reacts
reaction = k0 * sp.exp(-activation / temperature) * concentration

plant = wb.Plant(
    {
        concentration: dilution * (1 - concentration) - reaction,
        temperature: dilution * (350 - temperature) + heating * reaction + cooling * (coolant - temperature),
    },
    inputs=[coolant],
    domain={concentration: (0.3, 0.7), temperature: (340, 360)},
    parameters={k0: 1.2e9, activation: 8750, cooling: 0.03487},
    equilibrium={concentration: 0.5, temperature: 350, coolant: 300},
    input_limits={coolant: (250, 350)},
)
problem = wb.Problem(
    plant, cost=((concentration - 0.5) / 0.1) ** 2 + ((temperature - 350) / 5) ** 2 + ((coolant - 300) / 10) ** 2
)
