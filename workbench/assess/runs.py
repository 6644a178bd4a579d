"""TRANSITION."""

from workbench import model
from workbench.assess.simulator import Runs as Runs
from workbench.assess.simulator import Simulator


class ClosedLoop(Simulator):
    def __init__(self, plant, rig, policy, law):
        super().__init__(model.ClosedLoop(plant, tuple(policy)), rig, law)

    @classmethod
    def of(cls, plant, rig, policy):
        return cls(plant, rig, policy, Simulator.of(model.ClosedLoop(plant, tuple(policy)), rig).law)


Simulator.policy = property(lambda self: self.loop.policy)
Simulator.poles = property(lambda self: self.loop.poles)
