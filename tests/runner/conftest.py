import os
import subprocess
import sys
import textwrap

import pytest
from child_processes import ROOT


@pytest.fixture
def python(tmp_path):
    """Run Python in an empty folder; return its status, its output and its complaints."""

    folders = [str(ROOT), os.environ.get("PYTHONPATH")]

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def run(python, tmp_path):
    """Run a script that must end well and quietly under `cldiff run`; return its output."""

    def passes(source):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        status, output, complaints = python("-m", "cldiff", "run", "script.py")
        assert not status and not complaints, complaints
        return output

    return passes
