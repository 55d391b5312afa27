"""The question of the published methods: a fit on one site's own rows."""

from typing import Literal

from fedfit_common.messages.fitting import DesignQuestion


class LocalFit(DesignQuestion):
    """Releases a fitted model, so it needs the steward's consent."""

    kind: Literal["fit"] = "fit"
