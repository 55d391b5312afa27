"""A fit on this site's own rows, for the published methods."""

from fedfit_client.design import Design
from fedfit_client.release import Release
from fedfit_common.messages.local import LocalFit


def answer(question: LocalFit, design: Design) -> Release:
    raise NotImplementedError
