import pytest
from hypothesis import given
from hypothesis import strategies as st

from capacity_circuit.hostlist import expand, fold
from circuit_agent.slurm.actions import BATCH


def test_ranges_padding_and_several_dimensions():
    assert expand("a-[0-1,7],b,c[08-10]") == {"a-0", "a-1", "a-7", "b", "c08", "c09", "c10"}
    assert expand("r[1-2]n[1-2].x") == {"r1n1.x", "r1n2.x", "r2n1.x", "r2n2.x"}
    assert fold(["hpc-a100-10", "hpc-a100-9", "hpc-a200-9"]) == "hpc-a100-[9-10],hpc-a200-9"


@given(st.sets(st.from_regex(r"[ab][0-9]?-?[0-9]{0,3}", fullmatch=True)))
def test_folding_loses_nothing(names):
    assert expand(fold(names)) == names


@pytest.mark.parametrize("text", ["a-[", "a-[3-1]", "@group", "a b", "a;b", "a,,b", "a-[]", "$(x)", "é"])
def test_what_is_not_a_hostlist_is_refused(text):
    with pytest.raises(ValueError, match="not a hostlist"):
        expand(text)


@pytest.mark.parametrize("text", ["a-[0-999999999]", "a[0-999]b[0-999]c[0-999]"])
def test_a_huge_hostlist_is_refused_before_it_is_expanded(text):
    with pytest.raises(ValueError, match="200,000 nodes"):
        expand(text)


def test_the_most_scattered_batch_fits_in_one_argument():
    assert len(fold(f"cluster-nodeset-{100_000 + 2 * n}" for n in range(BATCH))) < 128 * 1024
