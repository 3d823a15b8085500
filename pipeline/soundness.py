"""Whether the parts of a stored model or learner agree in size and type. The kernels do not check bounds."""

from functools import cache
from typing import Any, get_type_hints

import numpy as np

from fitonce.pipeline.design import Rows
from fitonce.pipeline.layout import Layout
from fitonce.pipeline.quadratic import Quadratic
from fitonce.pipeline.wide.layout import WideLayout


def require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} do not match the rest")


def check_types(kind: type, facts: dict[str, Any]) -> None:
    """Whether these plain values are fit to be the fields of their names in a dataclass."""
    from pydantic import ValidationError

    for name, annotation in get_type_hints(kind).items():
        try:
            if name in facts:
                _adapter(annotation).validate_python(facts[name])
        except ValidationError as error:
            raise ValueError(f"its {name} is wrong: {error.errors()[0]['msg']}") from None


@cache
def _adapter(annotation: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def check_layout(layout: Layout) -> None:
    terms = layout.formula.categorical_terms
    require(layout.centres is None or _is_array(layout.centres, (layout.dense_size - 1,)), "centres")
    if isinstance(layout, WideLayout):
        own = layout.vocabulary.terms
        require(len(own) == len(layout.vocabulary) and ((own >= 0) & (own < len(terms))).all(), "levels")
        return
    columns = sorted(column for cells in layout.cells for column in cells.values())
    require(len(layout.cells) == len(terms) and columns == list(range(layout.dense_size, layout.columns)), "levels")
    for term, cells in zip(terms, layout.cells, strict=True):
        require({len(cell) for cell in cells} <= {len(term.categorical)}, f"levels of {term.name}")
        require({type(level) for cell in cells for level in cell} <= {str, int, float, bool}, f"levels of {term.name}")


def check_quadratic(quadratic: Quadratic) -> None:
    size = len(quadratic.point)
    vectors = _is_array(quadratic.point, (size,)) and _is_array(quadratic.gradient, (size,))
    require(vectors and _is_array(quadratic.hessian, (size, size)), "sums")


def check_rows(rows: Rows, layout: Layout) -> None:
    design, shape = rows.design, (len(rows),)
    vectors = (*design.dense, rows.target, rows.weight, rows.offset)
    require(all(_is_array(vector, shape) for vector in vectors), "kept rows")
    require(rows.frequency is None or _is_array(rows.frequency, shape), "kept rows")
    require(_is_array(design.centres, (len(design.dense),)) and len(design.dense) == layout.dense_size - 1, "kept rows")
    require(getattr(design, "width", 1) == layout.width, "kept rows")
    codes, values = design.codes, design.values
    require(
        _is_array(codes, (len(codes), *shape), "i") and (not len(values) or _is_array(values, codes.shape)), "codes"
    )
    require(not codes.size or 0 <= codes.min() <= codes.max() < layout.columns, "codes")
    if design.bags:
        require(len(design.bags.starts) == len(rows) + 1, "sparse entries")
        design.bags.matrix(layout.columns).check_format(full_check=True)


def _is_array(value: object, shape: tuple[int, ...], kind: str = "f") -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype.kind == kind and value.itemsize >= 4
