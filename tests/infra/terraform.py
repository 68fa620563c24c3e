"""Running Terraform, with no network."""

import json
import subprocess

from lab import tools


def run(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, env=tools.terraform(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr + "\n".join(
        line[:1500] for line in done.stdout.splitlines() if '"@level":"info"' not in line
    )
    return done.stdout


def keep_states(module):
    """Runs the module's own tests, and writes what each run made to results.json."""
    run("terraform", "init", "-backend=false", cwd=module)
    lines = run("terraform", "test", "-json", "-verbose", cwd=module).splitlines()
    states = {
        one["@testrun"]: {key: one["test_state"][key] for key in ("root_module", "outputs")}
        for one in map(json.loads, lines)
        if "test_state" in one
    }
    (module / "results.json").write_text(json.dumps(states))
