"""Agrees a study's columns and levels across the sites."""

from fedfit_common.plan import Plan
from fedfit_common.study import Study
from fedfit_server.federation import Federation


def agree(federation: Federation, study: Study) -> Plan:
    return Plan(study=study)
