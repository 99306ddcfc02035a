"""Names that carry a meaning in a stored posterior. They are part of its format."""

import re
from collections.abc import Collection

_HELD = "held_"
_INTERNAL = re.compile(
    r"(mu|sigma|slope|rate|p|bias|slopes|proportions|mixing)_standard(_others)?|pair_costs"
)


def has_data_name(potts_name: str) -> str:
    """Name the constant that says which sites of a Potts variable have data, if some have none."""
    return f"{potts_name}_has_data"


def site_size_name(potts_name: str, measure: str) -> str:
    """Name the constant that holds the area or the volume of one site."""
    return f"{potts_name}_site_{measure}"


def held_name(name: str) -> str:
    """Name the constant at which a reported variable is held."""
    return _HELD + name


def internal_names(variables: Collection[str], constants: Collection[str]) -> list[str]:
    """Name the ready-made model's standardised variables, which its constant scales give away."""
    standardised = {f"{name.removesuffix('_scale')}_standard" for name in constants}
    if "z" not in variables or standardised.isdisjoint(variables):
        return []
    return list(filter(_INTERNAL.fullmatch, variables))
