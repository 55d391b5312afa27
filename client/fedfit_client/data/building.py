"""A plan's rows: the design of a fit, and new data for a fitted model."""

import pyarrow as pa

from fedfit_client.data import cohort, roles
from fedfit_client.data.coder import Coder
from fedfit_client.data.dataset import NewRows
from fedfit_client.data.design import Design, arrange
from fedfit_client.data.layouts import layout_of
from fedfit_client.data.layouts.base import Members
from fedfit_client.data.table import Table
from fedfit_client.data.timed import timed
from fedfit_common.study.formulas.terms import SITE
from fedfit_common.study.plan import Plan


def build(table: Table, plan: Plan, site: str) -> Design:
    """Rows are written straight into their final place."""
    study = plan.study
    if not study.has_model:
        raise table.error("it is a table, so the study needs a formula or a [matrix]")
    chosen = cohort.select(table, study, plan.rest)
    selection = chosen.selection
    roles.require(table, selection, _numbers(plan), ["number"])
    ids, patients = chosen.members(chosen.usable)
    rows = ids if chosen.observations is chosen.ids else chosen.ids[chosen.usable]
    groups = None if chosen.groups is None else chosen.groups[chosen.usable]
    weights = None if chosen.weights is None else chosen.weights[chosen.usable] / plan.mean_weight
    del chosen  # its vectors are as long as the design

    order, kept = arrange(ids, patients, study.holdout, study.seed_at(site), groups)
    members, coder = Members(ids, patients, kept, groups, weights).take(order), Coder(plan, site)
    design = layout_of(study).design(table, selection, coder, rows, members)
    if study.timed:
        design = timed(design, *coder.follow_up(table.chunks(selection), design.ids))
    pa.default_memory_pool().release_unused()  # or it keeps some 200 MB from reading
    return design


def new_rows(table: Table, plan: Plan, site: str | None) -> NewRows:
    study = plan.study
    if not study.has_model:
        raise table.error("the model was fitted on arrays, so it needs an array X, not a table")
    role = study.roles(plan.rest)
    columns = [column for column in role.columns if column not in role.observed]
    if study.site_effects and site is None:
        if not table.find(SITE.label):
            raise table.error("the model has site effects: name the site, or add a column 'site'")
        columns.append(SITE.label)
    selection = roles.select(table, study.model_copy(update={"where": ()}), plan.rest, columns)
    numbers = [column for column in _numbers(plan) if column in selection.keys]
    roles.require(table, selection, numbers, ["number", "empty"])
    return layout_of(study).new_rows(table, selection, Coder(plan, site))


def _numbers(plan: Plan) -> list[str]:
    role = plan.study.roles(plan.rest)
    return [c for c in role.variables if c not in plan.levels and c not in role.compared]
