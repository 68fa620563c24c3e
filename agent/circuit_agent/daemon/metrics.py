"""The agent's Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server, write_to_textfile
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capacity_circuit.decision import State
from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import expand
from capacity_circuit.report import Spending
from circuit_agent.daemon.agent import Agent


class _AgentCollector(Collector):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    def collect(self) -> Iterator[Metric]:
        report = self.agent.report
        yield GaugeMetricFamily(
            "capacity_circuit_last_pass_timestamp_seconds", "When the last pass ended.", report.time
        )
        yield GaugeMetricFamily(
            "capacity_circuit_healthy", "1 if the last pass had no problem.", not report.problem
        )
        states = GaugeMetricFamily(
            "capacity_circuit_state", "1 for the circuit's state.", labels=["nodeset", "state", "cause"]
        )
        allowance, excluded, waiting = (
            GaugeMetricFamily(f"capacity_circuit_{name}", text, labels=["nodeset"])
            for name, text in (
                ("allowance", "How many new VMs may be tried now."),
                ("excluded_nodes", "Nodes that are excluded."),
                ("waiting_jobs", "Jobs that wait for nodes."),
            )
        )
        saved = CounterMetricFamily(
            "capacity_circuit_jobs_saved", "From a failed launch.", labels=["nodeset"]
        )
        for row in report.rows:
            name, decision = row.nodeset.name, row.decision
            saved.add_metric([name], row.saved)
            for state in State:
                cause = decision.evidence.cause if decision.evidence else ""
                states.add_metric([name, state, cause], state is decision.state)
            allowance.add_metric([name], float("inf") if decision.allowance is None else decision.allowance)
            excluded.add_metric([name], row.excluded)
            waiting.add_metric([name], row.waiting)
        labels = ["nodeset", "alternative"]
        nodes = GaugeMetricFamily(
            "capacity_circuit_alternative_nodes", "Nodes that run on it.", labels=labels
        )
        seconds = CounterMetricFamily(
            "capacity_circuit_alternative_node_seconds", "Its VMs' time.", labels=labels
        )
        extra = CounterMetricFamily(
            "capacity_circuit_alternative_extra_dollars", "An estimate, above the own choice.", labels=labels
        )
        for one in (one for row in report.rows for one in row.alternatives):
            nodes.add_metric([one.alternative.of, one.alternative.key.label], len(expand(one.nodes)))
            extra.add_metric([one.alternative.of, one.alternative.key.label], one.dollars)
            seconds.add_metric([one.alternative.of, one.alternative.key.label], one.node_seconds)
        preemptions = GaugeMetricFamily(
            "capacity_circuit_preemptions", "In the last day.", labels=["nodeset", "pool"]
        )
        for row in report.rows:
            for pool, number in row.preemptions.items():
                preemptions.add_metric([row.nodeset.name, pool], number)
        stranded = GaugeMetricFamily(
            "capacity_circuit_stranded", "1 if it has no capacity left.", labels=["partition"]
        )
        for partition in report.stranded:
            stranded.add_metric([partition], 1)
        actions = CounterMetricFamily(
            "capacity_circuit_actions", "Commands given.", labels=["action", "outcome"]
        )
        for outcome, number in list(self.agent.executor.outcomes.items()):
            actions.add_metric(outcome, number)
        yield from (
            states,
            allowance,
            excluded,
            waiting,
            saved,
            nodes,
            seconds,
            extra,
            *_of_money(report.spending),
            preemptions,
            stranded,
            actions,
        )


def _of_money(spending: Spending) -> Iterator[Metric]:
    month = GaugeMetricFamily(
        "capacity_circuit_month_dollars", "Estimates, above the own choices.", labels=["of"]
    )
    accounts = GaugeMetricFamily(
        "capacity_circuit_account_dollars", "Each account's part of those.", labels=["account", "of"]
    )
    holding = GaugeMetricFamily(
        "capacity_circuit_budget_holds_jobs",
        "1 if it does. The whole budget has no account.",
        labels=["account"],
    )
    for account, share in [("", spending), *spending.accounts.items()]:
        for name, amount in (
            ("spent", share.spent),
            ("committed", share.committed),
            ("budget", share.per_month),
        ):
            if amount is not None and account:
                accounts.add_metric([account, name], amount)
            elif amount is not None:
                month.add_metric([name], amount)
        if share.per_month is not None:
            holding.add_metric([account], share.holds_jobs_back)
    yield from (month, accounts, holding)
    yield GaugeMetricFamily(
        "capacity_circuit_spending_unknown", "1 if the month's record has been lost.", spending.unknown
    )


@contextmanager
def serving(agent: Agent, port: int) -> Iterator[None]:
    try:
        server, _ = start_http_server(port, "127.0.0.1", _registry(agent))
    except OSError as error:
        raise Problem(f"metrics.port: cannot listen on {port}: {error.strerror}") from None
    with server:
        yield
        server.shutdown()


def _registry(agent: Agent) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_AgentCollector(agent))
    return registry


def write_textfile(agent: Agent, path: Path) -> None:
    try:
        write_to_textfile(str(path), _registry(agent))
    except OSError as error:
        raise Problem(f"metrics.textfile: cannot write {path}: {error.strerror}") from None
