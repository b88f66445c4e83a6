#!/usr/bin/python3
"""Runs modules of CPython's own test suite natively and shielded, and compares them case by case.

It needs Debian's libpython3.11-testsuite. Each run has namespaces of its own, with no network but
loopback. Where those cannot be had, test_socket is refused.
"""

import argparse
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Iterator
from pathlib import Path

MODULES = "os posix io socket select threading signal subprocess mmap fcntl".split()
TARGET = 0.97
# Only there to turn a hang into a failure.
SECONDS_A_CASE = 300
# No namespace confines these sockets.
LEFT_OUT = "VSOCK"
ISOLATE = [
    "unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", "--uts", "--pid",
    "--mount-proc", "--kill-child", "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh",
]


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from cases(member)
        else:
            yield member


def read(log: Path) -> dict[str, str]:
    """Each case's outcome. One that began and never ended keeps the outcome `died`."""
    return dict(line.split("\t", 1) for line in log.read_text().splitlines())


def work(module: str, log: Path, wanted: str) -> None:
    """Runs the cases that the log does not name yet."""
    setattr(importlib.import_module("test.support"), "use_resources", [])
    setattr(importlib.import_module("test.support"), "verbose", 0)
    done, pid = read(log), os.getpid()

    def note(name: str, outcome: str) -> None:
        if os.getpid() == pid:
            with log.open("a") as file:
                print(name, outcome, sep="\t", file=file)

    class Result(unittest.TestResult):
        def startTest(self, test: unittest.TestCase) -> None:
            self.errors, self.failures, self.skipped = [], [], []
            note(test.id(), "died")

        def stopTest(self, test: unittest.TestCase) -> None:
            outcomes = [" ".join(text.split())[-300:] for _, text in self.errors + self.failures]
            outcomes += [f"skipped: {why}" for _, why in self.skipped]
            note(test.id(), outcomes[0] if outcomes else "ok")

    suite = unittest.defaultTestLoader.loadTestsFromName(f"test.test_{module}")
    left = [case for case in cases(suite) if case.id() not in done and LEFT_OUT not in case.id()]
    unittest.TestSuite(case for case in left if wanted in case.id()).run(Result())


def run(prefix: list[str], module: str, wanted: str) -> dict[str, str]:
    """Starts the module again after each case that kills or hangs it."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        words = [*prefix, sys.executable, __file__, "--log", str(log), "-k", wanted, module]
        while True:
            before, null = read(log), subprocess.DEVNULL
            child = subprocess.Popen(
                words, cwd=folder, stdin=null, stdout=null, stderr=null, start_new_session=True
            )
            while child.poll() is None:
                if time.time() - log.stat().st_mtime > SECONDS_A_CASE:
                    os.killpg(child.pid, signal.SIGKILL)
                time.sleep(0.1)
            if child.returncode == 0 or read(log) == before:
                return read(log)
            log.touch()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pageblind", type=Path, default="target/release/pageblind")
    parser.add_argument("--defence")
    parser.add_argument("--accel")
    parser.add_argument("--platform", default="process")
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases with TEXT in their name")
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("modules", nargs="*", default=MODULES, help=" ".join(MODULES))
    options = parser.parse_args()
    if options.log:
        work(options.modules[0], options.log, options.k)
        return 0

    isolate = ISOLATE if subprocess.run([*ISOLATE, "true"]).returncode == 0 else []
    if not isolate and "socket" in options.modules:
        parser.error("test_socket needs a network namespace")
    shield = [str(options.pageblind.resolve()), "run", "--quiet", "--platform", options.platform]
    shield += ["--accel", options.accel] if options.accel else []
    shield += ["--defence", options.defence, "--"] if options.defence else ["--"]
    passed = total = 0
    for module in options.modules:
        native = [name for name, end in run(isolate, module, options.k).items() if end == "ok"]
        shielded = run(isolate + shield, module, options.k)
        failed = [name for name in native if shielded.get(name) != "ok"]
        print(f"test_{module}: {len(native) - len(failed)} of {len(native)}", flush=True)
        for name in failed:
            print(f"  {name}: {shielded.get(name, 'not run')}", flush=True)
        passed, total = passed + len(native) - len(failed), total + len(native)
    print(f"all: {passed} of {total}")
    return int(total == 0 or passed < TARGET * total)


if __name__ == "__main__":
    sys.exit(main())
