# The API leaves out zeros and empty lists. Writing one here would show as a change in every plan.
locals {
  # Things that happen once, and are logged once.
  counts = {
    for name, query in {
      failure    = { series = "failure", period = "300s", by = ["cause", "zone"] }
      transition = { series = "transition", period = "300s", by = ["circuit", "state"] }
      probe      = { series = "probe", period = "300s", by = ["cluster", "nodeset"] }
      heartbeat  = { series = "heartbeat", period = "300s", by = ["cluster"] }
      } : name => {
      filter = local.series[query.series]
      aggregation = {
        alignmentPeriod    = query.period
        perSeriesAligner   = "ALIGN_SUM"
        crossSeriesReducer = "REDUCE_SUM"
        groupByFields      = [for label in query.by : "metric.label.${label}"]
      }
    }
  }
  # What is so now is logged at least every minute, so this is its mean over the last three.
  levels = {
    for figure, labels in local.figures : figure => {
      filter = local.series[figure]
      aggregation = {
        alignmentPeriod    = "180s"
        perSeriesAligner   = "ALIGN_DELTA"
        crossSeriesReducer = "REDUCE_MEAN"
        groupByFields      = [for label in labels : "metric.label.${label}"]
      }
    }
  }
  all_clusters = { secondaryAggregation = { alignmentPeriod = "180s", perSeriesAligner = "ALIGN_MEAN", crossSeriesReducer = "REDUCE_SUM" } }
  dead_letters = {
    filter      = local.series.dead
    aggregation = { alignmentPeriod = "300s", perSeriesAligner = "ALIGN_MAX", crossSeriesReducer = "REDUCE_SUM" }
  }

  scorecards = [
    for card in [
      { title = "Jobs waiting for capacity", figure = "waiting" },
      { title = "Jobs saved", figure = "saved" },
      { title = "Extra $ spent this month", figure = "spent" },
      { title = "Extra $ committed", figure = "committed" },
      { title = "Budget, $ a month", figure = "budget" },
      ] : {
      title     = card.title
      scorecard = { timeSeriesQuery = { timeSeriesFilter = merge(local.levels["summary-${card.figure}"], local.all_clusters) } }
    }
  ]
  tables = [
    for table in [
      { title = "Minutes for which each pool has been short", query = local.levels.pool-minutes },
      { title = "Jobs waiting for each nodeset", query = local.levels.waiting-jobs },
      { title = "Extra $ spent this month by each account", query = local.levels.account-spent },
      { title = "Nodes on each alternative", query = local.levels.alternative-nodes },
      { title = "Excluded nodes in each nodeset", query = local.levels.exclusion-nodes },
      ] : {
      title           = table.title
      timeSeriesTable = { dataSets = [{ timeSeriesQuery = { timeSeriesFilter = table.query } }], metricVisualization = "NUMBER" }
    }
  ]
  logs = [
    for panel in [
      { title = "Shortages, with what Google said", events = ["pool", "exclusion", "stranded"] },
      { title = "Each cluster's jobs, alternatives and dollars", events = ["summary", "waiting", "alternative", "account", "budget", "problem"] },
      ] : {
      title = panel.title
      logsPanel = {
        filter        = "${local.our_logs} AND (${join(" OR ", formatlist("jsonPayload.event=\"%s\"", panel.events))})"
        resourceNames = ["projects/${var.project}"]
      }
    }
  ]
  charts = [
    for chart in [
      { title = "Jobs waiting for capacity", query = local.levels.summary-waiting },
      { title = "Extra $ spent this month", query = local.levels.summary-spent },
      { title = "Pools short of capacity", query = local.levels.pool-pools },
      { title = "Failures in the audit log, by cause and zone", query = local.counts.failure },
      { title = "Partitions with no capacity left while jobs waited", query = local.levels.stranded-partitions },
      { title = "Times that capacity ran out or came back", query = local.counts.transition },
      { title = "Probes", query = local.counts.probe },
      { title = "Reports from agents", query = local.counts.heartbeat },
      { title = "Dead letters", query = local.dead_letters },
      ] : {
      title   = chart.title
      xyChart = { dataSets = [{ timeSeriesQuery = { timeSeriesFilter = chart.query }, plotType = "STACKED_BAR", targetAxis = "Y1" }] }
    }
  ]

  # The first screen ends after the third table.
  columns = 40
  bands = [
    { top = 0, across = 5, height = 5, widgets = local.scorecards },
    { top = 5, across = 1, height = 10, widgets = slice(local.tables, 0, 1) },
    { top = 15, across = 2, height = 9, widgets = slice(local.tables, 1, 3) },
    { top = 24, across = 2, height = 9, widgets = slice(local.tables, 3, 5) },
    { top = 33, across = 2, height = 14, widgets = local.logs },
    { top = 47, across = 2, height = 14, widgets = local.charts },
  ]
  tiles = flatten([
    for band in local.bands : [
      for place, widget in band.widgets : {
        for key, value in {
          xPos   = place % band.across * local.columns / band.across
          yPos   = band.top + floor(place / band.across) * band.height
          width  = local.columns / band.across
          height = band.height
          widget = widget
        } : key => value if value != 0
      }
    ]
  ])
}

resource "google_monitoring_dashboard" "circuits" {
  project = var.project
  dashboard_json = jsonencode({
    displayName  = "Capacity circuits (${var.prefix})"
    mosaicLayout = { columns = local.columns, tiles = local.tiles }
  })
}
