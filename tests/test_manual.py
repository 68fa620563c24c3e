"""The manual's configs load, its commands run, and they print what it shows."""

import re
import shlex
import tomllib
from pathlib import Path

import click
import pytest

from circuit_agent.cli import COMMANDS, main
from circuit_agent.config import checked
from lab.wait import until
from tests.helpers import ZONE_A, ZONE_C, reaches

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NEEDS_GOOGLE = ("--cloud-drill", "replay --project")


def blocks(language):
    return [text for page in PAGES.values() for text in re.findall(rf"(?s)```{language}\n(.*?)```", page)]


def commands_in(text):
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"(?<![\w/-])capacity-circuit ([a-z][^`\n|&]*)", text)
    ]


SHOWN = {
    command: output
    for block in blocks("console")
    for command, output in re.findall(r"(?m)^\$ .*?capacity-circuit (.*)\n((?:[^$\n].*\n|\n)*)", block)
}
TYPED = [words for block in blocks("sh") for words in commands_in(block) if words[0] in COMMANDS]
IN_PROSE = [
    words
    for page in PAGES.values()
    for text in re.findall(r"`([^`\n]+)`", page)
    for words in commands_in(text)
]


@pytest.mark.parametrize("text", blocks("toml"), ids=lambda text: text.split()[0])
def test_a_config_loads(text):
    keys = tomllib.loads(text)
    toolkit = {} if keys.get("scheduler") == "htcondor" else {"toolkit_config": "config.yaml"}
    assert list(checked({"cluster": "hpc", **toolkit, **keys}, Path("the manual")).warnings()) == []


def test_every_command_and_flag_that_it_names_exists():
    named = [*TYPED, *IN_PROSE, *map(shlex.split, SHOWN)]
    assert len(named) > 20
    for name, *words in named:
        command = main.get_command(click.Context(main), name)
        assert command, name
        flags = {flag for parameter in command.params for flag in parameter.opts} | {"--help"}
        assert {word for word in words if word.startswith("--")} <= flags, (name, words)


def test_every_link_leads_to_a_file_and_a_heading():
    for path, page in PAGES.items():
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path.name, target)
            if heading:
                titles = re.findall(r"(?m)^#+ (.*)", linked.read_text())
                assert heading in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ], (path.name, heading)


def opening(text):
    """The first words, without their numbers. The rest depends on just when the command is run."""
    return re.sub(r"\d[\dhms:.,-]*", "0", text).split()[:12]


@pytest.mark.slurm
@pytest.mark.cloud
def test_the_commands_run_and_print_what_the_manual_shows(slurm, compute, agent, deploy, tmp_path):
    """The cluster is the example in docs/terms.md."""
    cloud, cluster = deploy(), slurm(sizes={"a100": 8}, spot=["a100"], placement=False)
    example = re.findall(r"(?s)```toml\n(.*?)```", PAGES[ROOT / "docs/terms.md"])[0]
    product = agent(
        cluster, config=cluster.toolkit_config(f"{example}\n{cloud.config('hpc')}"), env=cloud.env
    )
    until(lambda: product.nodeset("a100")["pools"], "the template to be read", every=1)
    shown = dict(SHOWN)

    def run(*words):
        typed = (
            " ".join(words)
            .replace("my-operations", cloud.project)
            .replace("/var/log/slurm", f"{cluster.dir}/log")
        )
        done = product.run(*typed.replace("*", "").replace("report.html", f"{tmp_path}/report.html").split())
        assert "Usage:" not in done.stderr and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def prints_the_same(command):
        wanted = opening(shown.pop(command))
        until(lambda: opening(run(command)) == wanted, f"the output of {command}", every=3)

    prints_the_same("doctor")
    for zone in (ZONE_A, ZONE_C):
        compute.run_out(zone, of=lambda shape: shape.spot)
    reaches(cluster, cluster.submit("--time=60", "--account=genomics"), "RUNNING")
    waiting = cluster.submit("--time=60", "--account=vision", "--comment=alternatives=zones")
    for command in ("why 2", "status", "costs", "pools --project my-operations"):
        prints_the_same(command)
    cluster.run("scancel", waiting)
    compute.restock(ZONE_C)
    for command in ("try a100 --yes", "alternatives a100"):
        prints_the_same(command)
    assert not shown
    for words in TYPED:
        if not any(part in " ".join(words) for part in NEEDS_GOOGLE):
            run(*words)
