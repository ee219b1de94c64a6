// A worker's status in Prometheus's text format. docs/monitoring.md lists the metrics.
#pragma once

#include "worker/front/vitals.h"

#define TW_METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

// The caller frees it; NULL when memory runs out.
TW_MUST_CHECK char *tw_metrics_text(const tw_report *report, bool healthy);
