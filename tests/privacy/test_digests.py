"""Approval ids and requests do not depend on keys that a study leaves alone."""

from hypothesis import given, settings
from hypothesis import strategies as st

from fedfit_client.digests import digest
from fedfit_client.privacy.approval import Proposal
from fedfit_common.protocol import wire
from fedfit_common.protocol.envelope import Request
from fedfit_common.protocol.setup import Survey
from fedfit_common.schema import Schema
from fedfit_common.study.definition import Study
from fedfit_server.federation.links.base import Message

STUDIES = st.fixed_dictionaries(
    {"formula": st.sampled_from(["y ~ x", "y ~ x - 1", "y ~ x + z"])},
    optional={
        "quantile": st.sampled_from([0.5, 0.9, [0.5], [0.1, 0.9]]),
        "penalty": st.sampled_from(["auto", "none", "lasso"]),
        "bounds": st.sampled_from([{}, {"x": [0, 1]}]),
        "where": st.sampled_from([[], "x > 0"]),
        "standardize": st.booleans(),
        "seed": st.integers(0, 1),
    },
)
seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


class LaterStudy(Study):
    novelty: str | None = None


def approval(study):
    return Proposal(study=study, dataset="stays", columns=["x", "y"]).id


def sent(study):
    return Message(Request(study="run", questions=[Survey(study=study)])).body


@seeded
@given(STUDIES)
def test_a_new_key_matters_only_to_studies_that_set_it(keys):
    assert approval(LaterStudy(**keys)) == approval(Study(**keys))
    assert sent(LaterStudy(**keys)) == sent(Study(**keys))
    assert approval(LaterStudy(**keys, novelty="yes")) != approval(Study(**keys))
    assert b"novelty" in sent(LaterStudy(**keys, novelty="yes"))


@seeded
@given(STUDIES, STUDIES)
def test_studies_share_an_id_exactly_if_they_are_the_same(ours, theirs):
    ours, theirs = Study(**ours), Study(**theirs)
    [arrived] = wire.decode(Request, sent(ours)).questions
    assert arrived.study.model_dump() == ours.model_dump()
    assert approval(arrived.study) == approval(ours)
    assert (approval(ours) == approval(theirs)) == (ours.model_dump() == theirs.model_dump())


def test_a_request_holds_its_protocol_its_tags_and_what_is_set():
    assert wire.unpack(sent(Study(formula="y ~ x", seed=0))) == {
        "protocol": 2,
        "study": "run",
        "questions": [{"kind": "survey", "study": {"formula": "y ~ x"}}],
    }


def test_the_order_of_declaration_does_not_matter():
    class Before(Schema):
        low: int
        high: int

    class After(Schema):
        high: int
        low: int

    assert digest(Before(low=1, high=2)) == digest(After(low=1, high=2))
    assert digest(Before(low=1, high=2)) != digest(After(low=2, high=1))


def test_the_id_of_a_study_is_part_of_the_stored_format():
    """If this changes, sites' approvals need a migration."""
    assert approval(Study(formula="y ~ x", quantile=0.9))[:10] == "14855faa0a"
