"""Where in its answers a starting program gave what: a route and a kind, as in ".solve()[1] object"."""

import re
from collections.abc import Sequence

ANY_ITEM = "[*]"
ARRAY = "array"  # the one kind that is no object
_ITEM = r"\[[^]]*\]"


def of_objects(places: Sequence[str]) -> list[str]:
    return [place for place in places if place.rpartition(" ")[2] != ARRAY]


def shared_with_an_array(places: Sequence[str]) -> str:
    """A route on which it gave both an object and an array, so that an object could pose as one there. Or nothing."""
    arrays = [route for route, _, kind in (place.rpartition(" ") for place in places) if kind == ARRAY]
    objects = (place.rpartition(" ")[0] for place in of_objects(places))
    return next((one for one in objects for other in arrays if _covers(one, other) or _covers(other, one)), "")


def _covers(route: str, other: str) -> bool:
    return bool(re.fullmatch(re.escape(route).replace(re.escape(ANY_ITEM), _ITEM), other))
