"""The process of the `workbench` command, which is also `python -m workbench`."""

import gc
import io
import signal
import sys
import traceback
import warnings

from workbench.errors import ExitStatus
from workbench.interrupt import interruptible

_FRAMES_SHOWN = 6  # of a crash: enough to find the fault, and short enough to paste
# Allocations between looks for cyclic garbage. At Python's 700, going over the libraries' own objects again and again
# takes a tenth of a short command.
_GARBAGE_THRESHOLD = 10_000


def main() -> None:
    """Run the command line. Python ends a crash with status 1, which here is a verdict, so no error may reach it."""
    gc.set_threshold(_GARBAGE_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:  # studies check for what is not finite, and say so themselves
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="workbench|numpy|scipy")
    status: int = ExitStatus.CRASHED
    try:
        with interruptible():
            from workbench.cli import run

            status = run(sys.argv[1:])
    except KeyboardInterrupt:
        if status != ExitStatus.INTERRUPTED:
            print("Interrupted.", file=sys.stderr)
        status = ExitStatus.INTERRUPTED
    except BaseException as error:  # a panic in a compiled library is not an Exception
        frames = "".join(traceback.format_tb(error.__traceback__, -_FRAMES_SHOWN))
        print(
            f"{frames}{type(error).__name__}: {error}\n"
            "workbench crashed, so there is no verdict. Please report this, with the model file and the lines above.",
            file=sys.stderr,
        )
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.collect()  # closes what the model file left open
        gc.freeze()  # or Python would spend as long again on taking the libraries apart
        sys.exit(status)


if __name__ == "__main__":
    main()
