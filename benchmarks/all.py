"""Run every benchmark script in this folder, one after another, and print their tables.

pip install -e ".[bench]"
python benchmarks/all.py [NAME ...]
"""

import argparse
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve()
SCRIPTS = {path.stem: path for path in sorted(HERE.parent.glob("[a-z]*.py")) if path != HERE}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(SCRIPTS)}. Default: all")
    names = parser.parse_args().names or list(SCRIPTS)
    if unknown := [name for name in names if name not in SCRIPTS]:
        parser.error(f"there is no benchmark named {unknown[0]}. Choose from {', '.join(SCRIPTS)}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    failed = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, SCRIPTS[name]]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
