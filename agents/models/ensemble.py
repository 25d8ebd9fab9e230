"""The model of a role: one name, or several with weights."""

from typing import Annotated

from pydantic import Field

_Weights = Annotated[dict[str, Annotated[float, Field(gt=0)]], Field(min_length=1)]
Ensemble = Annotated[str, Field(min_length=1)] | _Weights


def weights(model: Ensemble | None) -> dict[str, float]:
    return {model: 1.0} if isinstance(model, str) else model or {}
