"""An imitation of the Toolkit's scripts: python -m lab.toolkit.imitation earlier|later SCRIPT [HOSTLIST]

`later` is v1.100.0, and `earlier` is v1.95.0. Like them, it reads SLURM_CONFIG_YAML, launches through Google's
own client, and changes Slurm with scontrol.
"""

import gc
import json
import logging
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import yaml

from capacity_circuit.hostlist import expand, fold
from lab.toolkit.client import PORT, compute_service, listing_of_vms

Json = dict[str, Any]


class Scripts:
    def __init__(self, later: bool, script: str) -> None:
        self.later = later
        self.config: Json = yaml.load(Path(os.environ["SLURM_CONFIG_YAML"]).read_text(), yaml.CSafeLoader)
        log = Path(self.config["slurm_log_dir"], f"{script}.log")
        logging.basicConfig(filename=log, level=logging.INFO, format="%(asctime)s %(levelname)s: %(message)s")
        data = os.environ.get("SLURM_RESUME_FILE")
        self.jobs: list[Json] = json.loads(Path(data).read_text())["jobs"] if data else []
        # Slurm 22.05's.
        self.jobs = [{"partition": "", "nodes_alloc": job.get("nodes")} | job for job in self.jobs]

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        connection = HTTPConnection("127.0.0.1", PORT)
        connection.request(
            method, f"/compute/beta/projects/{self.config['project']}/{path}", json.dumps(body or {})
        )
        return dict(json.load(connection.getresponse()))

    def scontrol(self, *terms: str) -> str:
        command = [f"{self.config['slurm_bin_dir']}/scontrol", *terms]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout

    def nodeset(self, node: str) -> Json:
        return dict(self.config["nodeset"].get(node.split("-")[-2], {}))

    def resume(self, hostlist: str) -> None:
        """All the requests are sent, and then all are waited for. Only then is Slurm told of any failure."""
        own_request = {
            node: job["job_id"]
            for job in self.jobs
            if self.later or self.config["partitions"].get(job["partition"], {}).get("enable_job_exclusive")
            for node in expand(job["nodes_alloc"])
        }
        groups, self.compute = defaultdict(list), compute_service()
        logging.info("resume %s", hostlist)
        for node in self.scontrol("show", "hostnames", hostlist).split():
            if nodeset := self.nodeset(node):
                groups[nodeset["nodeset_name"], own_request.get(node)].append(node)
        with ThreadPoolExecutor() as pool:
            started = list(pool.map(self._insert, groups.values(), [bool(job) for _, job in groups]))
        for nodes, bulk in zip(groups.values(), [self._wait(one) for one in started], strict=True):
            for error, failed in self._failures(bulk, nodes).items():
                if not error.startswith("RESOURCE_ALREADY_EXISTS"):  # Slurm is never told of that.
                    (self._fail_later if self.later else self._fail)(failed, error)

    def _insert(self, nodes: list[str], for_one_job: bool) -> Json:
        from googleapiclient.errors import HttpError

        nodeset = self.nodeset(nodes[0])
        zones, placed = (
            nodeset["zone_policy_allow"],
            nodeset["enable_placement"] and (len(nodes) > 1 or not for_one_job),
        )
        body = {
            "count": len(nodes),
            "sourceInstanceTemplate": nodeset["instance_template"],
            "instanceProperties": {
                "resourcePolicies": ["group"] * placed,
                **nodeset.get("instance_properties", {}),
            },
            "perInstanceProperties": {node: {} for node in nodes},
        }
        if reservation := nodeset["reservation_name"]:
            if self._is_dormant(reservation.rpartition("/")[2], zones[0]):
                return {"refused": "Reservation is not active, nodes cannot be resumed"}
            affinity = {"consumeReservationType": "SPECIFIC_RESERVATION", "values": [reservation]}
            body["instanceProperties"]["reservationAffinity"] = affinity
        if placed:
            self._make_group(zones[0][:-2])
        if not (for_one_job and (self.later or placed)):
            body["minCount"] = 1
        if len(zones) == 1:
            api, place = self.compute.instances(), {"zone": zones[0]}
        else:
            api, place = self.compute.regionInstances(), {"region": zones[0][:-2]}
            body["locationPolicy"] = {"zones": [{"zone": f"zones/{zone}"} for zone in zones]}
        try:
            return dict(api.bulkInsert(project=self.config["project"], body=body, **place).execute())
        except HttpError as error:
            return {"refused": error.reason}

    def _is_dormant(self, name: str, zone: str) -> bool:
        """One that has been deleted crashes the script."""
        record = (
            self.compute.reservations()
            .get(project=self.config["project"], zone=zone, reservation=name)
            .execute()
        )
        end = record.get("deleteAtTime")
        return bool(end) and (
            end < time.strftime("%F") or record["specificReservation"]["assuredCount"] == "0"
        )

    def _make_group(self, region: str) -> None:
        """Its Operation's error stops nothing, and any refusal but one crashes the script."""
        from googleapiclient.errors import HttpError

        policies = self.compute.resourcePolicies()
        try:
            self._wait(
                policies.insert(
                    project=self.config["project"], region=region, body={"name": "group"}
                ).execute()
            )
        except HttpError as error:
            if error.resp.status != 409:
                raise

    def _wait(self, bulk: Json) -> Json:
        scope = next((one for one in ("zone", "region") if one in bulk), "global")
        while bulk.get("status", "DONE") != "DONE":
            place = {scope: bulk[scope].rpartition("/")[2]} if scope in bulk else {}
            operations = getattr(self.compute, f"{scope}Operations")()
            bulk = operations.wait(project=self.config["project"], operation=bulk["name"], **place).execute()
        return bulk

    def _failures(self, bulk: Json, nodes: list[str]) -> dict[str, list[str]]:
        """The nodes that failed, by error."""
        if "refused" in bulk:
            return {bulk["refused"]: nodes}
        failures = defaultdict(list)
        for place, counts in bulk["instancesBulkInsertOperationMetadata"]["perLocationStatus"].items():
            if counts["createdVmCount"] == len(nodes):
                logging.info("created %d instances: nodes=%s", len(nodes), fold(nodes))
                continue
            listing = self.compute.zoneOperations().list(
                project=self.config["project"],
                zone=place.partition("/")[2],
                filter=f'(operationType eq "insert") AND (creationTimestamp > "{bulk["startTime"]}")',
            )
            for insert in listing.execute()["items"]:
                if insert["operationGroupId"] == bulk["operationGroupId"] and "error" in insert:
                    error = "; ".join(f"{one['code']}: {one['message']}" for one in insert["error"]["errors"])
                    failures[error].append(insert["targetLink"].rpartition("/")[2])
        return failures

    def _jobs_on(self, nodes: Iterable[str]) -> list[int]:
        return [job["job_id"] for job in self.jobs if not expand(job["nodes_alloc"]).isdisjoint(nodes)]

    def _fail(self, nodes: list[str], error: str) -> None:
        for job in self._jobs_on(nodes):
            self.scontrol("update", f"jobid={job}", f"admincomment=GCP Error: {error}")
            self.scontrol("notify", str(job), f"GCP Error: {error}")
        logging.error(f"Marking nodes {fold(nodes)} as DOWN, reason: GCP Error: {error}")
        self.scontrol("update", f"nodename={fold(nodes)}", "state=down", f"reason=GCP Error: {error}")

    def _fail_later(self, nodes: list[str], error: str) -> None:
        label = "Capacity Exhausted" if re.search("POOL|MIN_COUNT|sufficient capacity", error) else ""
        label = "Quota Exceeded" if "quota" in error.lower() else label
        hostlist = fold(nodes)
        if label:
            logging.error(f"Resetting nodes {hostlist} to power_down. Reason: GCP Error: {error}")
            self.scontrol("update", f"nodename={hostlist}", "state=down", "reason=Force clear booting state")
            self.scontrol("update", f"nodename={hostlist}", "state=power_down")
        else:
            logging.error(f"Marking nodes {hostlist} as DOWN. Reason: GCP Error: {error}")
            self.scontrol("update", f"nodename={hostlist}", "state=down", f"reason=GCP Error: {error}")
        for job in self._jobs_on(nodes):
            said = f"GCP {label or f'Error [{error.split()[0][:-1]}]'}: {error}"
            self.scontrol("update", f"jobid={job}", f"admincomment={said}")
        # It polls for PENDING. After a real requeue, this long puts its delay just after the agent lifts Slurm's.
        shown = [self.scontrol("show", "job", str(job)) for job in self._jobs_on(nodes)]
        time.sleep(0 if all("JobState=PENDING" in one and "Restarts=0" in one for one in shown) else 2.5)
        for job in self._jobs_on(nodes) if label else ():
            self.scontrol("update", f"jobid={job}", f"starttime=now+{os.environ['LAB_JOB_DELAY']}")

    def _instances(self) -> dict[str, Json]:
        """Google's client takes longer to import than all the rest, so the hook sees only listings of spot VMs."""
        listing = (
            listing_of_vms(self.config["project"]).execute()
            if os.environ.get("LAB_HAD_SPOT")
            else self.call("GET", "aggregated/instances")
        )
        return {one["name"]: one for zone in listing["items"].values() for one in zone["instances"]}

    def suspend(self, hostlist: str) -> None:
        instances = self._instances()
        if expand(hostlist).isdisjoint(instances):
            logging.info("No instances to delete")
        for node in expand(hostlist) & instances.keys():
            self.call("DELETE", f"zones/{instances[node]['zone'].rpartition('/')[2]}/instances/{node}")

    def slurmsync(self) -> None:
        """What it does to a node with no VM or a stopped one, whatever the node's reason."""
        instances, changes = self._instances(), defaultdict(list)
        for node, state in re.findall(
            r"(?m)^NodeName=(\S+) .*? State=(\S+)", self.scontrol("-o", "show", "nodes")
        ):
            if node not in instances and (nodeset := self.nodeset(node)):
                static = int(node.rpartition("-")[2]) < nodeset["node_count_static"]
                changes[_change(set(state.split("+")), static)].append(node)
            elif instances.get(node, {}).get("status") == "TERMINATED" and not re.search(
                "POWER(ED|ING)_DOWN", state
            ):
                self.scontrol("update", f"nodename={node}", "state=down", "reason=Preempted instance")
                self._restart(instances[node])
        for terms, nodes in changes.items():
            if terms:
                self.scontrol("update", f"nodename={fold(nodes)}", *terms)
        self._update_topology(fold(node for node, one in instances.items() if "resourceStatus" in one))

    def _restart(self, instance: Json) -> None:
        compute, zone = compute_service(), instance["zone"].rpartition("/")[2]
        batch = compute.new_batch_http_request()
        batch.add(
            compute.instances().start(project=self.config["project"], zone=zone, instance=instance["name"])
        )
        batch.execute()

    def _update_topology(self, placed: str) -> None:
        file = Path(self.config["output_dir"], "cloud_topology.conf")
        if placed and not (file.exists() and file.read_text() == placed):
            file.write_text(placed)
            logging.info("Topology configuration updated. Reconfiguring Slurm.")
            subprocess.run(["sudo", "systemctl", "restart", "slurmctld.service"], check=True)
            self.scontrol("reconfigure")


def _change(flags: set[str], static: bool) -> tuple[str, ...]:
    powered = flags.isdisjoint({"POWER_DOWN", "POWERING_DOWN", "POWERED_DOWN"})
    if "POWERING_UP" in flags:
        return ()
    if "POWERING_DOWN" in flags or {"DOWN", "POWERED_DOWN"} <= flags:
        return ("state=resume",)
    if "COMPLETING" in flags or (powered and "DOWN" not in flags):
        return ("state=down", "reason=Unbacked instance")
    if powered or "NOT_RESPONDING" in flags:
        return ("state=power_down",)
    return ("state=power_up",) if static and "POWERED_DOWN" in flags else ()


if __name__ == "__main__":
    # The tests run this thousands of times, and collecting garbage, at exit too, would take a third of each.
    gc.disable()
    generation, script, *arguments = (word for word in sys.argv[1:] if word != "--debug")
    getattr(Scripts(generation == "later", script), script)(*arguments)
    gc.freeze()
