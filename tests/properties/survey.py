"""Check many random programs, going on after a failure and printing the program that failed."""

import argparse
import faulthandler
import random
import sys
import time
import traceback

from programs import KINDS, Program
from test_programs import check


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the number of the first program")
    parser.add_argument("count", type=int, help="how many programs to try")
    parser.add_argument("--seconds", type=float, help="start no program after this long")
    options = parser.parse_args()
    faulthandler.enable()
    start, failures = time.monotonic(), 0
    for number in range(options.first, options.first + options.count):
        if options.seconds and time.monotonic() - start > options.seconds:
            break
        choices = random.Random(number)
        length = choices.randint(5, 16)
        program = Program([(choices.choice(KINDS), choices.getrandbits(32)) for _ in range(length)])
        try:
            check(program)
        except Exception:
            failures += 1
            print(f"FAILED {number}", program, traceback.format_exc(-4), sep="\n", flush=True)
        else:
            print(f"passed {number}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
