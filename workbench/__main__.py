"""The process of the `workbench` command, which is also `python -m workbench`."""

import io
import signal
import sys
import warnings

INTERRUPTED = 130


def main() -> None:
    """Run the command line. Ctrl-C ends it quietly, even inside a library that turns that into an error of its own."""
    presses: list[object] = []

    def interrupt(*press: object) -> None:
        presses.append(press)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:  # studies check for what is not finite, and say so themselves
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="workbench|numpy|scipy")
    try:
        from workbench.cli import run

        status = run(sys.argv[1:])
    except BaseException:
        if not presses:
            raise
        print("Interrupted.", file=sys.stderr)
        status = INTERRUPTED
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(status)


if __name__ == "__main__":
    main()
