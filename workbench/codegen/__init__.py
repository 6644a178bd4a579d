"""sympy to CasADi to cached machine code, and the integrators built that way."""

from workbench.codegen.graph import Graph, Law
from workbench.codegen.integrator import Flow, Integrator, Status
from workbench.codegen.kernel import Kernel

__all__ = ["Flow", "Graph", "Integrator", "Kernel", "Law", "Status"]
