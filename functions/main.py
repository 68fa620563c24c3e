"""Entry points. Pub/Sub pushes to each over HTTP, and takes any answer but 2xx as "send it again"."""

from functools import cache

import functions_framework
from flask import Request

from capacity_circuit.service.entries import EntryService
from capacity_circuit.service.push import FunctionSettings, serve
from capacity_circuit.service.reports import ReportService


# Built on first use, since gRPC does not survive the server's fork.
@cache
def _entries() -> EntryService:
    return EntryService.connect(FunctionSettings.from_environment())


@cache
def _reports() -> ReportService:
    return ReportService.connect(FunctionSettings.from_environment())


@functions_framework.http
def on_entry(request: Request) -> tuple[str, int]:
    """A log entry from the sink."""
    return serve(request.get_data(), _entries)


@functions_framework.http
def on_report(request: Request) -> tuple[str, int]:
    """A report from a cluster's agent."""
    return serve(request.get_data(), _reports)
