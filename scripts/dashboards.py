"""Writes the Grafana dashboards: `python scripts/dashboards.py [OUTPUT_DIRECTORY]`."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import bargauge, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.common import ReduceDataOptions, VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "config/grafana/dashboards"
DATA_SOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
RATIO_UNIT, DOLLAR_UNIT = "percentunit", "currencyUSD"
BY_ROUND, ROUND_LEGEND = "endpoint, round", "{{endpoint}}: round {{round}}"
ENDPOINT_LEGEND = "{{endpoint}}"

# Maps a legend template to its PromQL expression.
Queries = dict[str, str]


# Queries


def _build_sum_query(function: str, window: str, metric: str, label_filter: str, by: str) -> str:
    labels = ", ".join(filter(None, ['endpoint=~"$endpoint"', label_filter]))
    return f"sum{f' by ({by}) ' if by else ''}({function}(debate_{metric}{{{labels}}}[{window}]))"


def query_rate(metric: str, label_filter: str = "", by: str = "") -> str:
    return _build_sum_query("rate", "$__rate_interval", metric, label_filter, by)


def query_total(metric: str, label_filter: str = "", by: str = "endpoint") -> str:
    """Query a counter's increase over the dashboard's time range."""
    return _build_sum_query("increase", "$__range", metric, label_filter, by)


def query_ratio(
    metric: str, label_filter: str, by: str = "endpoint", denominator_filter: str = ""
) -> str:
    return (
        f"{query_total(metric, label_filter, by)} / {query_total(metric, denominator_filter, by)}"
    )


def query_mean(histogram: str, by: str = "endpoint") -> str:
    return f"{query_total(f'{histogram}_sum', by=by)} / {query_total(f'{histogram}_count', by=by)}"


def query_per_debate(metric: str, by: str) -> str:
    return f"{query_total(metric, by=by)} / on (endpoint) group_left {query_total('rounds_count')}"


def query_quantiles(histogram: str, by: str) -> Queries:
    buckets = query_rate(f"{histogram}_bucket", by=f"le, {by}")
    return {
        f"{{{{{by}}}}} p{percent}": f"histogram_quantile({percent / 100}, {buckets})"
        for percent in (50, 95)
    }


# Panels


def _configure_panel(
    panel: Any, title: str, description: str, unit: str, queries: Queries, instant: bool
) -> Any:
    for ref_id, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        query = prometheus.Dataquery().datasource(DATA_SOURCE).ref_id(ref_id).expr(expression)
        panel.with_target((query.instant() if instant else query.range()).legend_format(legend))
    return panel.title(title).description(description).datasource(DATA_SOURCE).unit(unit)


def _build_thresholds(
    base_color: str, alert_threshold: float | None = None
) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(value=None, color=base_color)]
    steps += [model.Threshold(value=alert_threshold, color="red")] if alert_threshold else []
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def build_stat(
    title: str, description: str, unit: str, query: str, alert_threshold: float | None = None
) -> Any:
    panel = _configure_panel(stat.Panel(), title, description, unit, {title: query}, instant=True)
    panel.min(0).reduce_options(ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.thresholds(_build_thresholds("green", alert_threshold)).span(4).height(4)


def build_time_series(title: str, description: str, unit: str, queries: Queries) -> Any:
    panel = _configure_panel(timeseries.Panel(), title, description, unit, queries, instant=False)
    panel.min(0)
    legend = VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    return panel.legend(legend.placement(common.LegendPlacement.BOTTOM)).span(8).height(8)


def build_bar_gauge(
    title: str,
    description: str,
    unit: str,
    query: str,
    legend: str = ENDPOINT_LEGEND,
    minimum: float | None = 0,
) -> Any:
    panel = _configure_panel(
        bargauge.Panel(), title, description, unit, {legend: query}, instant=True
    )
    panel.orientation(common.VizOrientation.HORIZONTAL)
    panel.display_mode(common.BarGaugeDisplayMode.BASIC)
    panel.reduce_options(ReduceDataOptions().calcs(["lastNotNull"]))
    # Without a display name, Grafana omits the label when there is only one bar.
    panel.display_name(re.sub(r"{{(\w+)}}", r"${__field.labels.\1}", legend))
    if minimum is not None:
        panel.min(minimum)
    if unit == RATIO_UNIT:
        panel.max(1)
    return panel.thresholds(_build_thresholds("blue")).span(8).height(8)


def build_dashboard(
    uid: str, title: str, time_range: str, rows: dict[str, list[Any]]
) -> model.Dashboard:
    endpoints = (
        dashboard.QueryVariable("endpoint")
        .label("Endpoint")
        .datasource(DATA_SOURCE)
        .query("label_values(debate_debates_total, endpoint)")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(model.VariableOption(selected=True, text="All", value="$__all"))
    )
    dashboard_link = dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS)
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["debate-proxy"])
        .time(f"now-{time_range}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(dashboard_link.tags(["debate-proxy"]).include_vars(True))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(endpoints)
    )
    for row_number, (heading, panels) in enumerate(rows.items(), 1):
        builder.with_row(dashboard.Row(heading).id(100 * row_number))
        for offset, panel in enumerate(panels, 1):
            builder.with_panel(panel.id(100 * row_number + offset))
    return builder.build()


def build_health_dashboard() -> model.Dashboard:
    error_filter = 'result!~"ok|cancelled"'
    return build_dashboard(
        "debate-health",
        "Debate proxy: service health",
        "1h",
        {
            "At a glance": [
                build_stat(
                    "Replicas",
                    "Replicas that Prometheus reaches.",
                    "none",
                    "count(debate_settings_hash)",
                ),
                build_stat(
                    "Failed requests",
                    "The share with a 5xx status, over the time range.",
                    RATIO_UNIT,
                    query_ratio("requests_total", 'status=~"5.."', by=""),
                    0.01,
                ),
                build_stat(
                    "Degraded debates",
                    "Debates with a failed or skipped step.",
                    RATIO_UNIT,
                    query_ratio("debates_total", 'result="degraded"', by=""),
                    0.05,
                ),
                build_stat(
                    "Replicas without Redis",
                    "Their limits and caches are per process.",
                    "none",
                    "sum(1 - debate_redis_up)",
                    1,
                ),
                build_stat(
                    "Settings versions",
                    "Above 1, replicas have different settings.",
                    "none",
                    'count(count_values("hash", debate_settings_hash))',
                    2,
                ),
                build_stat(
                    "Rejected settings",
                    "Replicas whose settings reload failed.",
                    "none",
                    "sum(1 - debate_settings_valid)",
                    1,
                ),
            ],
            "Requests": [
                build_time_series(
                    "Requests by status",
                    "429 is a rate or budget limit; 499 is a client disconnect.",
                    "reqps",
                    {"{{status}}": query_rate("requests_total", by="status")},
                ),
                build_time_series(
                    "Time to the last byte",
                    "Cache hits and refusals included.",
                    "s",
                    query_quantiles("request_duration_seconds", "endpoint"),
                ),
                build_time_series(
                    "Time to first token",
                    "For streamed requests.",
                    "s",
                    query_quantiles("first_token_seconds", "endpoint"),
                ),
                build_time_series(
                    "Debates by result",
                    "Direct calls and background debates count too.",
                    "ops",
                    {"{{result}}": query_rate("debates_total", by="result")},
                ),
                build_time_series(
                    "Cache",
                    "A shared request joined a debate that was running.",
                    "reqps",
                    {"{{result}}": query_rate("cache_requests_total", by="result")},
                ),
                build_time_series(
                    "Debates running",
                    "For all endpoints.",
                    "none",
                    {"{{instance}}": "debate_in_flight"},
                ),
            ],
            "Upstreams": [
                build_time_series(
                    "Calls",
                    "Retries included.",
                    "reqps",
                    {"{{upstream}}": query_rate("upstream_calls_total", by="upstream")},
                ),
                build_time_series(
                    "Upstream errors",
                    "Calls that failed, even if a retry then worked.",
                    "reqps",
                    {
                        "{{upstream}}: {{result}}": query_rate(
                            "upstream_calls_total", error_filter, "upstream, result"
                        )
                    },
                ),
                build_time_series(
                    "Call latency",
                    "Successful calls only.",
                    "s",
                    query_quantiles("upstream_duration_seconds", "upstream"),
                ),
            ],
            "Spending": [
                build_time_series(
                    "Tokens per second",
                    "Cancelled calls are estimated.",
                    "short",
                    {"{{endpoint}}: {{kind}}": query_rate("tokens_total", by="endpoint, kind")},
                ),
                build_time_series(
                    "Cost per hour",
                    "For models with a known price.",
                    DOLLAR_UNIT,
                    {ENDPOINT_LEGEND: f"3600 * {query_rate('cost_dollars_total', by='endpoint')}"},
                ),
                build_time_series(
                    "Tokens per second with no price",
                    "Add their models to `prices`.",
                    "short",
                    {ENDPOINT_LEGEND: query_rate("unpriced_tokens_total", by="endpoint")},
                ),
            ],
            "Replicas": [
                build_time_series(
                    "Memory",
                    "Resident, over all of a replica's workers.",
                    "bytes",
                    {"{{instance}}": "debate_memory_bytes"},
                ).span(12),
                build_time_series(
                    "Cores in use",
                    "One worker can use one core.",
                    "none",
                    {"{{instance}}": "rate(debate_cpu_seconds_total[$__rate_interval])"},
                ).span(12),
            ],
        },
    )


def build_cascade_panels() -> list[Any]:
    answers, stage_legend = "stage_answers_total", "{{endpoint}}: stage {{stage}}"
    same_filter, compared_filter = 'result="same"', 'result=~"same|changed"'
    baseline, cost = (query_total(f"cascade_{name}_dollars_total") for name in ("baseline", "cost"))
    return [
        build_bar_gauge(
            "Escalation rate",
            "Requests that the first stage did not answer. Cache hits are excluded.",
            RATIO_UNIT,
            query_ratio(answers, 'stage!="0"'),
        ).span(6),
        build_bar_gauge(
            "Match rate",
            "Verified early answers that the last stage gave too. Set `verification_rate`.",
            RATIO_UNIT,
            query_ratio("verifications_total", same_filter, denominator_filter=compared_filter),
        ).span(6),
        build_bar_gauge(
            "Abstentions",
            "Responses that missed `min_confidence` or `min_agreement`, on any protocol.",
            RATIO_UNIT,
            f"{query_total('abstentions_total')} / {query_total('verdicts_total')}",
        ).span(6),
        build_bar_gauge(
            "Net dollars saved",
            "The estimated cost of the last stage alone, less all spending, verification "
            "included. It can be negative. An endpoint without prices is absent.",
            DOLLAR_UNIT,
            f"({baseline} - {cost}) and ({baseline} + {cost} > 0)",
            minimum=None,
        ).span(6),
        build_bar_gauge(
            "Answers by stage",
            "Stages are numbered from 0, as in `debate.stage`.",
            "short",
            query_total(answers, by="endpoint, stage"),
            stage_legend,
        ).span(6),
        build_bar_gauge(
            "Cost by stage",
            "For models with a known price. Verification is excluded.",
            DOLLAR_UNIT,
            query_total("stage_cost_dollars_total", by="endpoint, stage"),
            stage_legend,
        ).span(6),
        build_bar_gauge(
            "Verifications by result",
            "`same` and `changed` are the sample of the match rate. `skipped`: a limit applied.",
            "short",
            f"{query_total('verifications_total', by='endpoint, result')} > 0",
            "{{endpoint}}: {{result}}",
        ).span(6),
        build_bar_gauge(
            "Debates without a price",
            "These are missing from the net savings. Add their models to `prices`.",
            "short",
            query_total("cascade_unpriced_total"),
        ).span(6),
    ]


def build_tuning_dashboard() -> model.Dashboard:
    changed_filter, compared_filter = 'changed="true"', 'result=~"same|changed"'
    leader_changes = query_total("round_leaders_total", changed_filter, BY_ROUND)
    shadow_count = query_total(
        "shadow_debates_total", 'result=~"same|changed|open_ended|undecided"'
    )
    shadow_changes = query_total("shadow_debates_total", 'result="changed"')
    shadow_cost, reason_legend = (
        query_total("shadow_cost_dollars_total"),
        "{{endpoint}}: {{reason}}",
    )
    return build_dashboard(
        "debate-tuning",
        "Debate proxy: round tuning",
        "24h",
        {
            "Cascades and confidence": build_cascade_panels(),
            "Is this round worth paying for?": [
                build_bar_gauge(
                    "The round changed the leading answer",
                    "Of debates that ran it. Near zero, the round can go. A change is not always "
                    "for the better: `debate-proxy tune` measures that on labeled questions.",
                    RATIO_UNIT,
                    query_ratio("round_leaders_total", changed_filter, BY_ROUND),
                    ROUND_LEGEND,
                ),
                build_bar_gauge(
                    "Tokens for each changed answer",
                    "The round's tokens, over its changes.",
                    "short",
                    f"{query_total('round_tokens_total', by=BY_ROUND)} / {leader_changes}",
                    ROUND_LEGEND,
                ),
                build_bar_gauge(
                    "Cost for each changed answer",
                    "The round's cost, over its changes.",
                    DOLLAR_UNIT,
                    f"{query_total('round_cost_dollars_total', by=BY_ROUND)} / {leader_changes}",
                    ROUND_LEGEND,
                ),
                build_bar_gauge(
                    "Agreement by round",
                    "The mean share of replies behind the leading answer.",
                    RATIO_UNIT,
                    query_mean("round_agreement", BY_ROUND),
                    ROUND_LEGEND,
                ),
                build_bar_gauge(
                    "Agents that changed their answer",
                    "Compared with their previous round.",
                    RATIO_UNIT,
                    query_ratio("round_answers_total", changed_filter, BY_ROUND),
                    ROUND_LEGEND,
                ),
                build_bar_gauge(
                    "Tokens per debate, by round",
                    "A debate that stopped before it counts as zero.",
                    "short",
                    query_per_debate("round_tokens_total", BY_ROUND),
                    ROUND_LEGEND,
                ),
            ],
            "Whole debates": [
                build_bar_gauge(
                    "The final answer differs from the first vote",
                    "Near zero, `rounds: 1` gives the same answers for less.",
                    RATIO_UNIT,
                    query_ratio("final_answers_total", changed_filter),
                ),
                build_bar_gauge(
                    "Early stops",
                    "Debates that agreed before their last round.",
                    RATIO_UNIT,
                    f"{query_total('early_stops_total')} / {query_total('rounds_count')}",
                ),
                build_bar_gauge(
                    "Judge overrules",
                    "Of judge decisions that could be compared with the vote.",
                    RATIO_UNIT,
                    query_ratio("judge_rulings_total", 'overruled="true"'),
                ),
                build_bar_gauge(
                    "Debates",
                    "The sample size of these panels.",
                    "short",
                    query_total("rounds_count"),
                ),
                build_bar_gauge("Rounds per debate", "The mean.", "none", query_mean("rounds")),
                build_time_series(
                    "Final agreement",
                    "The mean share of replies behind the answer.",
                    RATIO_UNIT,
                    {
                        ENDPOINT_LEGEND: f"{query_rate('agreement_sum', by='endpoint')} / "
                        f"{query_rate('agreement_count', by='endpoint')}"
                    },
                ),
            ],
            "Spent and saved": [
                build_bar_gauge(
                    "Tokens spent",
                    "Shadow debates and verifications included.",
                    "short",
                    query_total("tokens_total"),
                ).span(6),
                build_bar_gauge(
                    "Cost",
                    "For models with a known price.",
                    DOLLAR_UNIT,
                    query_total("cost_dollars_total"),
                ).span(6),
                build_bar_gauge(
                    "Tokens saved",
                    "What an early stop saved is an estimate.",
                    "short",
                    query_total("saved_tokens_total", by="endpoint, reason"),
                    reason_legend,
                ).span(6),
                build_bar_gauge(
                    "Cost saved",
                    "What an early stop saved is an estimate.",
                    DOLLAR_UNIT,
                    query_total("saved_dollars_total", by="endpoint, reason"),
                    reason_legend,
                ).span(6),
            ],
            "Shadow: what would debate have changed?": [
                build_bar_gauge(
                    "Debate would have changed the answer",
                    "Of answers that could be compared.",
                    RATIO_UNIT,
                    query_ratio(
                        "shadow_debates_total",
                        'result="changed"',
                        denominator_filter=compared_filter,
                    ),
                ),
                build_bar_gauge(
                    "Cost per shadow debate",
                    "What each request would cost with debate on.",
                    DOLLAR_UNIT,
                    f"{shadow_cost} / {shadow_count}",
                ),
                build_bar_gauge(
                    "Cost for each answer that it would change",
                    "All shadow cost, over changes.",
                    DOLLAR_UNIT,
                    f"{shadow_cost} / {shadow_changes}",
                ),
                build_bar_gauge(
                    "Tokens per shadow debate",
                    "What each request would use with debate on.",
                    "short",
                    f"{query_total('shadow_tokens_total')} / {shadow_count}",
                ).span(12),
                build_time_series(
                    "Shadow debates by result",
                    "`skipped`: the budget was exhausted.",
                    "ops",
                    {"{{result}}": query_rate("shadow_debates_total", by="result")},
                ).span(12),
            ],
        },
    )


def write_dashboards(output_directory: Path) -> None:
    for name, dashboard_model in (
        ("service-health", build_health_dashboard()),
        ("round-tuning", build_tuning_dashboard()),
    ):
        text = json.dumps(dashboard_model, cls=JSONEncoder, indent=2, sort_keys=True)
        (output_directory / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    write_dashboards(Path(sys.argv[1]) if sys.argv[1:] else OUTPUT_DIRECTORY)
