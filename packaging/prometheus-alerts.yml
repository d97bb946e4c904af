# Example alerts for the metrics of `rowtide serve`. Name this file under rule_files in prometheus.yml,
# and call the scrape job rowtide.
groups:
  - name: rowtide
    rules:
      - alert: RowtideDown
        expr: up{job="rowtide"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "rowtide serve does not answer on {{ $labels.instance }}"

      - alert: RowtideDatabaseUnreadable
        expr: rowtide_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "rowtide cannot read {{ $labels.database }}"

      - alert: RowtideCaptureStalled
        expr: rowtide_capture_stalled == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Capture of {{ $labels.database }} is stalled; run rowtide doctor"

      - alert: RowtideWalPilingUp
        expr: rowtide_capture_retained_wal_bytes > 10e9
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The slot of {{ $labels.database }} keeps {{ $value | humanize }}B of WAL"

      - alert: RowtideGap
        expr: rowtide_capture_open_gaps > 0 or time() - rowtide_capture_last_gap_timestamp_seconds < 3600
        labels: { severity: ticket }
        annotations:
          summary: "Changes of {{ $labels.database }} were missed, and consumers must reload; see cdc.gaps"

      - alert: RowtideTrackingBroken
        expr: rowtide_tracking_broken_tables > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A tracked table of {{ $labels.database }} cannot be read; run rowtide status"

      - alert: RowtideSyncStopped
        expr: rowtide_sync_running == 0 and rowtide_sync_paused == 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The sync {{ $labels.sync }} is not running; run rowtide status"

      - alert: RowtideSyncBehind
        expr: rowtide_sync_lag_seconds > 300
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "The sync {{ $labels.sync }} is {{ $value | humanizeDuration }} behind"

      - alert: RowtideSyncLosingHistory
        expr: rowtide_sync_history_left_seconds < 86400 and rowtide_sync_lag_seconds > 3600
        labels: { severity: page }
        annotations:
          summary: "The sync {{ $labels.sync }} must reload unless it catches up in {{ $value | humanizeDuration }}"

      - alert: RowtideTasksWaiting
        expr: rowtide_queue_wait_seconds > 300
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Tasks for {{ $labels.server }} have waited {{ $value | humanizeDuration }}"

      - alert: RowtideDeadLetters
        expr: rowtide_queue_tasks{state="dead"} > 0 or rowtide_sync_dead_letters > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.server }}{{ $labels.sync }} has {{ $value }} dead letters"
