"""The `workbench` command. Each command imports the numerical libraries only once it runs."""

from collections.abc import Callable

from cyclopts import App, CycloptsError, UnknownCommandError, UnusedCliTokensError

from workbench import __version__
from workbench.cli import commands, explore, sweep
from workbench.cli.limit import OutOfTime
from workbench.cli.terminal import complain
from workbench.errors import ExitStatus, InputError

app = App(
    name="workbench",
    help="Learn an optimal controller for a plant declared in sympy, prove where it works, and write a report.",
    help_format="markdown",
    version=__version__,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_COMMANDS: list[Callable[..., int | None]] = [
    commands.new,
    commands.derive,
    commands.verify,
    explore.explore,
    commands.certify,
    commands.compare,
    commands.track,
    sweep.sweep,
]
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def run(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return int(app(arguments, exit_on_error=False) or 0)
    except CycloptsError as error:
        if isinstance(error, UnusedCliTokensError):
            complain("A command takes one model file. Give logs with --data, and a signal with --signal.")
        elif isinstance(error, UnknownCommandError):
            complain("Start with `workbench verify MODEL.py`. It learns, proves, and exports the controller as C.")
        return ExitStatus.UNUSABLE_INPUT
    except InputError as error:
        complain(f"error: {error}")
        return ExitStatus.UNUSABLE_INPUT
    except MemoryError:
        complain("error: Memory ran out. Use a lower degree, fewer runs or a shorter log, or allow more memory.")
        return ExitStatus.UNUSABLE_INPUT
    except OutOfTime:
        complain("The time limit ran out in work that cannot stop early, so there is no new report. Allow more time.")
        return ExitStatus.OUT_OF_TIME
    except KeyboardInterrupt:
        complain("Interrupted. No report is left half written.")
        return ExitStatus.INTERRUPTED
