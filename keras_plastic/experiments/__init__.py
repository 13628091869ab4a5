"""Runs, sweeps and reports, described by plain dicts or TOML files."""

from keras_plastic._stored.status import RunStatus, status
from keras_plastic.experiments._function_run import Run
from keras_plastic.experiments._recipes import preset
from keras_plastic.experiments._report import Report, report
from keras_plastic.experiments._run import run
from keras_plastic.experiments._sweep import sweep

__all__ = ["Report", "Run", "RunStatus", "preset", "report", "run", "status", "sweep"]
