"""sympy to CasADi to cached machine code, and the integrators built that way."""

from workbench.codegen.graph import Graph, Law
from workbench.codegen.integrator import Flow, Integrator
from workbench.codegen.kernel import Kernel
from workbench.codegen.stepper import Status

__all__ = ["Flow", "Graph", "Integrator", "Kernel", "Law", "Status"]
