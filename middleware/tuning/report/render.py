"""Renders a search's summary as one HTML file, with no scripts or external resources."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from middleware.evaluation import formatting
from middleware.tuning.models.advice import get_metric_name
from middleware.tuning.report import charts
from middleware.tuning.summaries import SearchSummary, get_highlighted_variants, get_variant_tags
from middleware.tuning.warnings import build_search_warnings

_FILTERS = {
    "format_cost_per_thousand": formatting.format_cost_per_thousand,
    "format_count": formatting.format_count,
    "format_difference": formatting.format_difference,
    "format_interval": formatting.format_interval,
    "format_percent": formatting.format_percent,
    "format_question_counts": formatting.format_question_counts,
    "format_round_name": formatting.format_round_name,
    "format_seconds": formatting.format_seconds,
    "get_series_name": charts.get_series_name,
    "get_variant_tags": get_variant_tags,
}


def render_report(summary: SearchSummary) -> str:
    source = files(__package__).joinpath("template.html").read_text(encoding="utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(_FILTERS)
    highlighted_variants = get_highlighted_variants(summary)
    return environment.from_string(source).render(
        summary=summary,
        highlighted_variants=highlighted_variants,
        warnings=[
            *build_search_warnings(summary),
            *formatting.build_warnings(summary, highlighted_variants),
        ],
        metric_name=get_metric_name(summary["model_search"]),
        charts=charts,
    )
