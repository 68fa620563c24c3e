"""The demo on real clusters takes minutes, so only its simulated telling is a test."""

from lab.demo.simulated import simulated_stage
from lab.demo.story import AWAY, tell


def test_the_story_holds_from_the_audit_entry_to_the_cost(capsys):
    with simulated_stage() as stage:
        tell(stage)
    said = capsys.readouterr().out
    assert f"A job there gets its VM in {AWAY}, after 0 failed launches." in said
    assert "only-a has room now" not in said, "its own partition is no better"
    assert "1 job waits for it." in said
    assert said.count("exits with 0") == 2
    assert "genomics $0.0" in said
