# The API leaves out zeros and empty lists. Writing one here would show as a change in every plan.
locals {
  # What is so now is logged every minute, so three minutes with no entry mean that it is over.
  counts = {
    for name, query in {
      pools        = { series = "pool", period = "180s", by = ["pool", "state", "since", "seen_by"] }
      waiting      = { series = "waiting", period = "180s", by = ["cluster", "nodeset"] }
      alternatives = { series = "alternative", period = "180s", by = ["cluster", "nodeset", "alternative"] }
      exclusions   = { series = "exclusion", period = "180s", by = ["cluster", "nodeset", "cause", "since"] }
      outages      = { series = "pool", period = "300s", by = ["pool"] }
      failure      = { series = "failure", period = "300s", by = ["cause", "zone"] }
      stranded     = { series = "stranded", period = "300s", by = ["cluster", "partition"] }
      transition   = { series = "transition", period = "300s", by = ["circuit", "state"] }
      probe        = { series = "probe", period = "300s", by = ["cluster", "nodeset"] }
      heartbeat    = { series = "heartbeat", period = "300s", by = ["cluster"] }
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
  by_cluster = {
    for figure in local.figures : figure => {
      filter = local.series["summary-${figure}"]
      aggregation = {
        alignmentPeriod    = "180s"
        perSeriesAligner   = "ALIGN_DELTA"
        crossSeriesReducer = "REDUCE_MEAN"
        groupByFields      = ["metric.label.cluster"]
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
      scorecard = { timeSeriesQuery = { timeSeriesFilter = merge(local.by_cluster[card.figure], local.all_clusters) } }
    }
  ]
  tables = [
    for table in [
      { title = "Pools that are short of capacity", query = local.counts.pools },
      { title = "Nodesets that jobs wait for", query = local.counts.waiting },
      { title = "Alternatives in use", query = local.counts.alternatives },
      { title = "Excluded nodesets", query = local.counts.exclusions },
      ] : {
      title           = "${table.title} (0 means no longer)"
      timeSeriesTable = { dataSets = [{ timeSeriesQuery = { timeSeriesFilter = table.query } }], metricVisualization = "NUMBER" }
    }
  ]
  logs = [
    for panel in [
      { title = "Shortages, with what Google said", events = ["pool", "exclusion", "stranded"] },
      { title = "Each cluster's jobs, alternatives and dollars", events = ["summary", "waiting", "alternative", "budget", "problem"] },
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
      { title = "Jobs waiting for capacity", query = local.by_cluster.waiting },
      { title = "Extra $ spent this month", query = local.by_cluster.spent },
      { title = "When pools were short of capacity", query = local.counts.outages },
      { title = "Failed launches by cause and zone", query = local.counts.failure },
      { title = "When jobs waited in a partition with no capacity left", query = local.counts.stranded },
      { title = "Capacity running out and coming back", query = local.counts.transition },
      { title = "Probes", query = local.counts.probe },
      { title = "Agents' heartbeats", query = local.counts.heartbeat },
      { title = "Dead letters", query = local.dead_letters },
      ] : {
      title   = chart.title
      xyChart = { dataSets = [{ timeSeriesQuery = { timeSeriesFilter = chart.query }, plotType = "STACKED_BAR", targetAxis = "Y1" }] }
    }
  ]

  # The first screen ends after the tables.
  columns = 40
  bands = [
    { top = 0, across = 5, height = 5, widgets = local.scorecards },
    { top = 5, across = 1, height = 10, widgets = slice(local.tables, 0, 1) },
    { top = 15, across = 2, height = 9, widgets = slice(local.tables, 1, 3) },
    { top = 24, across = 1, height = 9, widgets = slice(local.tables, 3, 4) },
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
