"""What is stored of each class, and under which names. The names in quotes are the format, and never change.

- A class is renamed or moved: change its import.
- A field is renamed: add `renamed={"stored name": "attribute"}`.
- A field is added: list it, and give it a default, which older files take. A cache is listed in `transient` instead.
- A field is removed or changes its meaning, or a class is split or joined: add a case to migrations.py.
"""

from typing import Any

from fitonce.pipeline.curvature.block_diagonal import BlockDiagonal
from fitonce.pipeline.curvature.diagonal import Diagonal
from fitonce.pipeline.curvature.hybrid import Hybrid
from fitonce.pipeline.curvature.low_rank import LowRank
from fitonce.pipeline.design.bags import Bags
from fitonce.pipeline.design.baseline import Baseline
from fitonce.pipeline.design.collinearity_sample import CollinearitySample
from fitonce.pipeline.design.covariance_sums import CovarianceSums
from fitonce.pipeline.design.fold_sums import FoldSums
from fitonce.pipeline.design.held_rows import HeldRows
from fitonce.pipeline.design.layout import Layout
from fitonce.pipeline.design.matrix import ClassDesign, Design, Rows
from fitonce.pipeline.design.panel_layout import PanelLayout
from fitonce.pipeline.design.quadratic import Quadratic
from fitonce.pipeline.design.tally import Tally
from fitonce.pipeline.design.vocabulary import Vocabulary
from fitonce.pipeline.design.wide_layout import WideLayout
from fitonce.pipeline.numerics.bordered import Bordered
from fitonce.pipeline.persist.model_file import RECORD
from fitonce.pipeline.persist.schema import Schema
from fitonce.pipeline.run.loop import Effort
from fitonce.pipeline.run.problem import Solution
from fitonce.pipeline.run.scan import Cursor
from fitonce.pipeline.solvers.absorbed.learner import PanelLearner, PanelState, Part
from fitonce.pipeline.solvers.batch.rounds import BatchState, Reading
from fitonce.pipeline.solvers.batch.task import Sums
from fitonce.pipeline.solvers.calibration import Calibration
from fitonce.pipeline.solvers.nonlinear.learner import Kept, TangentLearner
from fitonce.pipeline.solvers.nonlinear.solver import GaussNewtonState
from fitonce.pipeline.solvers.objective import Objective
from fitonce.pipeline.solvers.online.learner import DenseLearner
from fitonce.pipeline.solvers.online.reservoir import Reservoir
from fitonce.pipeline.solvers.online.rounds import OnlineState
from fitonce.pipeline.solvers.online.sample import Sample
from fitonce.pipeline.solvers.online.task_learner import TaskLearner
from fitonce.pipeline.solvers.progress import Progress
from fitonce.pipeline.solvers.stochastic.solver import StochasticState
from fitonce.pipeline.solvers.stochastic.stepper import Stepper
from fitonce.pipeline.solvers.wide.gradient_pass import GradientSums
from fitonce.pipeline.solvers.wide.lbfgs import Lbfgs
from fitonce.pipeline.solvers.wide.learner import WideEstimate, WideLearner
from fitonce.pipeline.solvers.wide.order import Order
from fitonce.pipeline.solvers.wide.sample import LeverageSample
from fitonce.pipeline.solvers.wide.spilled_rows import RowsCopy, SpilledRows
from fitonce.pipeline.solvers.wide.state import WideState
from fitonce.storage.source import Meter

_COVARIANCE_SUMS = {"expected": "covariance_sums"}
_OF_ONLINE_STATE = "learner random round_start last excess_move curve cursor passes"
_OF_DENSE_LEARNER = (
    "cost layout kept tally summary expected running_loss calibration scale least_information total_rows is_pinned "
    "drift heterogeneity has_fitted fold_sums keeps_state news news_sums"
)

SCHEMAS: tuple[Schema[Any], ...] = (
    # What a model and a state say about themselves.
    RECORD,
    Schema("Objective", Objective, "family link power dispersion classes l1 l2 standardize errors choose"),
    # Any fit in progress.
    Schema("Progress", Progress, "state effort"),
    Schema("Effort", Effort, "passes bytes_read seconds"),
    Schema("Cursor", Cursor, "chunks rows tasks round lanes has_begun depth"),
    Schema(
        "Solution",
        Solution,
        "layout tally loss expected structure rank separated gradient_noise is_converged is_separation_sure "
        "is_completely_separated reported cost value_variance alpha_doubt errors_doubt clusters path curve",
        renamed={"alpha_doubt": "alpha_error", "errors_doubt": "errors_noise"} | _COVARIANCE_SUMS,
    ),
    # Rows and their columns.
    Schema("Rows", Rows, "design target weight offset frequency fold"),
    Schema("Design", Design, "dense centres codes values bags widest"),
    Schema("ClassDesign", ClassDesign, "dense centres codes values bags width", transient="widest"),
    Schema("Bags", Bags, "starts columns values"),
    Schema(
        "Layout", Layout, "formula centres cells most_columns classes qr salt may_shear shear", transient="most_entries"
    ),
    Schema(
        "WideLayout",
        WideLayout,
        "formula centres cells most_columns classes qr salt may_shear shear vocabulary is_closed",
        transient="most_entries",
    ),
    Schema("Vocabulary", Vocabulary, "parts"),
    # Sums over rows.
    Schema("Bordered", Bordered, "own border cells inner across"),
    Schema("Quadratic", Quadratic, "point value gradient hessian"),
    Schema("FoldSums", FoldSums, "parts"),
    Schema(
        "Expected",
        CovarianceSums,
        "pearson information noise powers alpha_slope alpha_noise alpha_bend alpha_moment squares bends bend_squares",
    ),
    Schema(
        "Tally",
        Tally,
        "rows dropped missing weightless weight weighted_squares classes meter cell_rows cuts repeats unwanted held "
        "baseline moments triangle triangle_rows ahead trail probe far fold_weights",
        renamed={"probe": "collinearity_sample"},
    ),
    Schema("Baseline", Baseline, "weight mean spread constant offsets targets has_offsets"),
    Schema("HeldRows", HeldRows, "count tables draws threshold"),
    Schema("Probe", CollinearitySample, "parts"),
    Schema("Meter", Meter, "bytes_read absent_chunks guess"),
    # The online and stochastic solvers.
    Schema("OnlineState", OnlineState, _OF_ONLINE_STATE),
    Schema("StochasticState", StochasticState, f"{_OF_ONLINE_STATE} stepper"),
    Schema("DenseLearner", DenseLearner, _OF_DENSE_LEARNER, renamed=_COVARIANCE_SUMS),
    Schema("TaskLearner", TaskLearner, f"{_OF_DENSE_LEARNER} prior prior_rows usual", _COVARIANCE_SUMS, "stale"),
    Schema("Calibration", Calibration, "mean_weight ridge null_intercept link_unit"),
    Schema("Reservoir", Reservoir, "size pool threshold foresight"),
    Schema("Sample", Sample, "rows anchor chance counted alpha"),
    Schema("Stepper", Stepper, "scaling gain theta average phi units sums row_curvature"),
    # The batch solver.
    Schema("BatchState", BatchState, "layout first accepted reading cost is_stale"),
    Schema("Reading", Reading, "theta sums cursor"),
    Schema("Sums", Sums, "tally loss expected trial", renamed=_COVARIANCE_SUMS),
    # The nonlinear solver.
    Schema("GaussNewtonState", GaussNewtonState, "learner last passes cursor accepted"),
    Schema(
        "TangentLearner",
        TangentLearner,
        "tangents cost keep_rows theta stepper is_pinned tally summary expected rows kept threshold",
        renamed=_COVARIANCE_SUMS,
    ),
    Schema("Kept", Kept, "rows tangent anchor priority key"),
    # The wide solver.
    Schema(
        "WideState",
        WideState,
        "learner cursor taken passes curve answer descent sweep copy round_start",
        renamed={"answer": "estimate", "descent": "lbfgs", "sweep": "sums"},
    ),
    Schema(
        "WideLearner",
        WideLearner,
        "cost layout curvature keep_rows kept tally theta slope value summed_rows null_intercept ridge order gap",
    ),
    Schema("RowsCopy", RowsCopy, "parts lacking is_given_up", transient="spill"),
    Schema("SpilledRows", SpilledRows, "dense centres width cells target weight offset"),
    Schema("Order", Order, "rows total squares unrest", renamed={"unrest": "heterogeneity"}),
    Schema("Answer", WideEstimate, "theta loss gap"),
    Schema("Descent", Lbfgs, "theta value gradient loss pairs direction length"),
    Schema("Sweep", GradientSums, "theta direction sample seed rows loss bend gradient diagonal cursor"),
    Schema("LeverageSample", LeverageSample, "size variances least_variance least_leverage threshold parts lots"),
    # Fixed effects and instruments.
    Schema("PanelState", PanelState, "learner cursor taken is_read"),
    Schema("PanelLearner", PanelLearner, "cost layout tally parts", transient="spill"),
    Schema("Part", Part, "numbers codes"),
    Schema(
        "PanelLayout",
        PanelLayout,
        "formula centres cells salt levels",
        transient="most_columns classes qr may_shear shear most_entries",
    ),
    # Curvatures.
    Schema("Hybrid", Hybrid, "diagonal dense_size capacity head sums factored", transient="is_pinned"),
    Schema("BlockDiagonal", BlockDiagonal, "diagonal dense_size capacity head sums factored", transient="is_pinned"),
    Schema("Diagonal", Diagonal, "diagonal dense_size capacity head sums factored", transient="is_pinned"),
    Schema("LowRank", LowRank, "diagonal dense_size capacity directions"),
)
BY_NAME = {schema.name: schema for schema in SCHEMAS}
BY_CLASS = {schema.kind: schema for schema in SCHEMAS}
