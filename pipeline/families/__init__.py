"""The response distributions. A new one is a file here and an entry in FAMILIES."""

from fitonce.pipeline.families.base import Family
from fitonce.pipeline.families.binomial import Binomial
from fitonce.pipeline.families.gamma import Gamma
from fitonce.pipeline.families.gaussian import Gaussian
from fitonce.pipeline.families.poisson import Poisson
from fitonce.storage.errors import InputError, suggest

FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Binomial(), Poisson(), Gamma())}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"Unknown family {name!r}. {suggest(str(name), FAMILIES)}")
    return FAMILIES[name]
