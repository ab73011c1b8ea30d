# Prometheus rules for the file that --metrics-file writes.
groups:
  - name: autorelease
    rules:
      # absent() covers a file that was never written, or has gone. With several access points, repeat that clause
      # for each, as absent(autorelease_last_success_timestamp_seconds{instance="ap1:9100"}).
      - alert: AutoreleaseStalled
        expr: time() - autorelease_last_success_timestamp_seconds > 300 or absent(autorelease_last_success_timestamp_seconds)
        for: 5m
        annotations:
          summary: "No good pass of autorelease for 10 minutes. See its pass_failed events."
      - alert: AutoreleaseBacklog
        expr: sum without (reason) (autorelease_jobs{reason=~"max_releases|out_of_time"}) > 0
        for: 30m
        annotations:
          summary: "Jobs on {{ $labels.instance }} are held faster than passes let them go."
      - alert: AutoreleaseJobsNeedAPerson
        expr: autorelease_jobs_needing_a_person > 0
        for: 1h
        annotations:
          summary: "autorelease has given up on {{ $value }} jobs on {{ $labels.instance }}. dry-run lists them."
