# Prometheus rules for the file that --metrics-file writes.
groups:
  - name: autorelease
    rules:
      - alert: AutoreleaseStalled
        expr: time() - autorelease_last_success_timestamp_seconds > 600
        annotations:
          summary: "No good pass of autorelease on {{ $labels.instance }} for 10 minutes. See its pass_failed events."
      - alert: AutoreleaseBacklog
        expr: autorelease_jobs{reason="max_releases"} > 0
        for: 30m
        annotations:
          summary: "Jobs on {{ $labels.instance }} are held for memory faster than max_releases lets them go."
