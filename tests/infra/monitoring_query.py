"""As much of Cloud Monitoring's aggregation as the dashboard uses, from its documentation, over one period."""

import re
from collections import defaultdict
from statistics import fmean

from tests.infra.logging_query import field, matches


def evaluate(query, metrics, entries):
    """By the values of its labels, what a widget shows."""
    name = re.match(r'metric.type="logging.googleapis.com/user/(.*?)"', query["filter"])[1]
    (metric,) = (metric for metric in metrics if metric["name"] == name)

    def extracted(entry, extractor):
        return field(entry, extractor[len("EXTRACT(") : -1])

    aggregation, points = query["aggregation"], defaultdict(list)
    labels = [
        metric["label_extractors"][group.removeprefix("metric.label.")]
        for group in aggregation["groupByFields"]
    ]
    for entry in (entry for entry in entries if matches(metric["filter"], entry)):
        value = extracted(entry, metric["value_extractor"]) if metric["value_extractor"] else 1
        points[tuple(extracted(entry, label) for label in labels)].append(value)
    reduce = {
        ("INT64", "ALIGN_SUM", "REDUCE_SUM"): sum,
        ("DISTRIBUTION", "ALIGN_DELTA", "REDUCE_MEAN"): fmean,
    }[
        metric["metric_descriptor"][0]["value_type"],
        aggregation["perSeriesAligner"],
        aggregation["crossSeriesReducer"],
    ]
    series = {key: reduce(values) for key, values in points.items()}
    if second := query.get("secondaryAggregation"):
        assert (second["crossSeriesReducer"], second.get("groupByFields")) == ("REDUCE_SUM", None)
        return {(): sum(series.values())}
    return series
