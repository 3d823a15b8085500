"""Formulas, designs, families, the two solvers and inference."""
