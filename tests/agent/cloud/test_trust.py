"""An account that a job, or any VM, could speak as."""

import pytest

from circuit_agent.cloud.trust import account_faults

DEFAULT, OWN = "1-compute@developer.gserviceaccount.com", "controller@p.iam.gserviceaccount.com"


@pytest.mark.parametrize(
    ("controller", "nodes", "said"),
    [
        (OWN, DEFAULT, ""),
        (OWN, OWN, "The nodes of a run as"),
        (DEFAULT, OWN, "often an Editor"),
        ("", OWN, ""),
    ],
)
def test_doctor_names_an_account_that_is_not_the_controllers_alone(controller, nodes, said):
    faults = list(account_faults(controller, {"a": {"serviceAccounts": [{"email": nodes}]}}))
    assert [said in one.text for one in faults] == [True] * bool(said)
