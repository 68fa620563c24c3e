# The API leaves out zeros and empty lists. Writing one here would show as a change in every plan.
locals {
  queries = {
    for name, query in {
      now        = { series = "exclusion", period = "180s", by = ["cluster", "nodeset", "cause", "since"] }
      exclusion  = { series = "exclusion", period = "180s", by = ["cluster", "nodeset"] }
      failure    = { series = "failure", period = "300s", by = ["cause", "zone"] }
      transition = { series = "transition", period = "300s", by = ["circuit", "state"] }
      probe      = { series = "probe", period = "300s", by = ["cluster", "nodeset"] }
      heartbeat  = { series = "heartbeat", period = "300s", by = ["cluster"] }
      dead       = { series = "dead", period = "300s", by = [] }
      } : name => {
      timeSeriesFilter = {
        filter = local.series[query.series]
        aggregation = merge(
          {
            alignmentPeriod    = query.period
            perSeriesAligner   = name == "dead" ? "ALIGN_MAX" : "ALIGN_SUM"
            crossSeriesReducer = "REDUCE_SUM"
          },
          length(query.by) == 0 ? {} : { groupByFields = [for label in query.by : "metric.label.${label}"] },
        )
      }
    }
  }
  charts = [
    { title = "Excluded nodesets over time", query = "exclusion" },
    { title = "Failed launches by cause and zone", query = "failure" },
    { title = "Circuits opening and closing", query = "transition" },
    { title = "Probes", query = "probe" },
    { title = "Agents' heartbeats", query = "heartbeat" },
    { title = "Dead letters", query = "dead" },
  ]
  first_screen = [
    {
      width  = 48
      height = 14
      widget = {
        title           = "Open circuits: which nodeset, why, and since when (a value above 0 is open now)"
        timeSeriesTable = { dataSets = [{ timeSeriesQuery = local.queries.now }], metricVisualization = "NUMBER" }
      }
    },
    {
      yPos   = 14
      width  = 48
      height = 14
      widget = {
        title = "Exclusions, with what Google said, and nodes on alternatives (each agent repeats them every minute)"
        logsPanel = {
          filter        = "${local.our_logs} AND (jsonPayload.event=\"exclusion\" OR jsonPayload.event=\"stranded\" OR jsonPayload.event=\"alternative\")"
          resourceNames = ["projects/${var.project}"]
        }
      }
    },
  ]
  below = [
    for place, chart in local.charts : merge({
      yPos   = 28 + floor(place / 2) * 16
      width  = 24
      height = 16
      widget = {
        title   = chart.title
        xyChart = { dataSets = [{ timeSeriesQuery = local.queries[chart.query], plotType = "STACKED_BAR", targetAxis = "Y1" }] }
      }
    }, place % 2 == 0 ? {} : { xPos = 24 })
  ]
}

resource "google_monitoring_dashboard" "circuits" {
  project = var.project
  dashboard_json = jsonencode({
    displayName  = "Capacity circuits (${var.prefix})"
    mosaicLayout = { columns = 48, tiles = concat(local.first_screen, local.below) }
  })
}
