"""The config.yaml that the Toolkit's scripts read, with its modules' defaults."""

from pathlib import Path

from lab.layout import REGION, Layout
from lab.shapes import Json


def link(project: str, path: str) -> str:
    return f"https://www.googleapis.com/compute/beta/projects/{project}/{path}"


def config(layout: Layout, home: Path, bin_dir: Path, log_dir: Path) -> Json:
    return {
        "project": layout.project,
        "slurm_cluster_name": layout.name,
        "slurm_bin_dir": str(bin_dir),
        "slurm_log_dir": str(log_dir),
        "output_dir": str(home),
        "cloud_parameters": {},
        "extra_logging_flags": {},
        "endpoint_versions": {"compute": "beta"},
        "compute_startup_scripts_timeout": 300,
        "nodeset": {name: _nodeset(layout, name) for name in layout.sizes},
        "nodeset_dyn": {},
        "nodeset_tpu": {},
        "partitions": {
            name: {
                "partition_name": name,
                "partition_nodeset": layout.nodesets_of(name),
                "partition_nodeset_dyn": [],
                "partition_nodeset_tpu": [],
                "enable_job_exclusive": layout.exclusive,
            }
            for name in layout.partitions
        },
    }


def _nodeset(layout: Layout, name: str) -> Json:
    static, reservation = layout.static.get(name, 0), ""
    if layout.reservation and name == next(iter(layout.sizes)):
        reservation = f"projects/{layout.project}/reservations/{layout.reservation}"
    return {
        "nodeset_name": name,
        "node_count_static": static,
        "node_count_dynamic_max": layout.sizes[name] - static,
        "instance_template": link(layout.project, f"global/instanceTemplates/{layout.name}-compute-{name}"),
        "subnetwork": link(layout.project, f"regions/{REGION}/subnetworks/default"),
        "zone_policy_allow": layout.zones(name),
        "zone_policy_deny": [],
        "zone_target_shape": "ANY_SINGLE_ZONE",
        "enable_placement": layout.placement,
        "dws_flex": {"enabled": False},
        "reservation_name": reservation,
        "future_reservation": "",
    }
