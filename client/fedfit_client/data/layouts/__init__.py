"""How a table's rows make observations. Only `layout_of` asks which way a study has."""

from fedfit_client.data.layouts.base import Layout
from fedfit_client.data.layouts.matrices import Matrices
from fedfit_client.data.layouts.rows import Rows
from fedfit_common.study.definition import Study


def layout_of(study: Study) -> Layout:
    return Matrices(study, study.matrix) if study.matrix else Rows()
