"""Stand-ins for the Hessian. A new one is a file here and an entry in CURVATURES."""

from fitonce.pipeline.wide.curvatures.base import Curvature
from fitonce.pipeline.wide.curvatures.hybrid import BlockDiagonal, Diagonal, Hybrid
from fitonce.pipeline.wide.curvatures.low_rank import LowRank

_KINDS: tuple[type[Curvature], ...] = Hybrid, BlockDiagonal, LowRank, Diagonal
CURVATURES = {kind.name: kind for kind in _KINDS}
