"""The agent's Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server, write_to_textfile
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from capacity_circuit.decision import State
from capacity_circuit.errors import Problem
from capacity_circuit.hostlist import expand
from circuit_agent.config import Metrics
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
        for row in report.rows:
            name, decision = row.nodeset.name, row.decision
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
        for one in (one for row in report.rows for one in row.alternatives):
            nodes.add_metric([one.alternative.of, one.alternative.label], len(expand(one.nodes)))
            seconds.add_metric([one.alternative.of, one.alternative.label], one.node_seconds)
        actions = CounterMetricFamily(
            "capacity_circuit_actions", "Commands given.", labels=["action", "outcome"]
        )
        for outcome, number in list(self.agent.executor.outcomes.items()):
            actions.add_metric(outcome, number)
        yield from (states, allowance, excluded, waiting, nodes, seconds, actions)


def export(agent: Agent, settings: Metrics) -> Callable[[], None]:
    """Start serving, if asked to. Returns what to call after each pass."""
    registry = CollectorRegistry()
    registry.register(_AgentCollector(agent))
    try:
        if settings.port:
            start_http_server(settings.port, "127.0.0.1", registry)
    except OSError as error:
        raise Problem(f"metrics.port: cannot listen on {settings.port}: {error.strerror}") from None

    def write() -> None:
        try:
            if settings.textfile:
                write_to_textfile(str(settings.textfile), registry)
        except OSError as error:
            raise Problem(f"metrics.textfile: cannot write {settings.textfile}: {error.strerror}") from None

    return write
