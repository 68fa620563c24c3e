"""`doctor`'s check of the way that reports take."""

import time

from capacity_circuit.errors import Problem
from capacity_circuit.history import Record, What
from capacity_circuit.keys import CircuitKey
from capacity_circuit.report import Report
from circuit_agent.cloud.clients import CLOUD_ERRORS, firestore, publish, publisher
from circuit_agent.config import Cloud


def round_trip(cloud: Cloud, cluster: str, patience: float) -> None:
    """Send a record by the cluster's topic, and wait to read it from Firestore."""
    record = Record(time.time(), CircuitKey.of_nodeset(cluster, "-"), What.PING)
    ping = Report(cluster=cluster, time=record.time, ping=True, records=[record])
    try:
        client = publisher()
        publish(client, client.topic_path(cloud.project, cloud.topic), ping.model_dump_json().encode())
    except CLOUD_ERRORS as error:
        raise Problem(f"cannot publish to {cloud.topic}: {error}") from None
    with firestore(cloud) as store:
        while time.time() < record.time + patience:
            time.sleep(0.5)
            if record in store.history(record.time - 1):
                return
    raise Problem(f"the message was not in database {cloud.database} after {patience:.0f} s")
