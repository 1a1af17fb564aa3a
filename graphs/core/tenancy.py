"""The tenant on whose behalf the current task runs, for fair scheduling of shared workers."""

from contextvars import ContextVar

current_tenant: ContextVar[str] = ContextVar("current_tenant", default="")
