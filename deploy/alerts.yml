# Prometheus rules for the file that --metrics-file writes. Each is something that an admin can act on.
groups:
  - name: autorelease
    rules:
      # absent() covers a file that was never written, or has gone. With several access points, repeat that clause
      # for each, as absent(autorelease_last_success_timestamp_seconds{schedd="ap1.example.org"}).
      - alert: AutoreleaseStalled
        expr: time() - autorelease_last_success_timestamp_seconds > 300 or absent(autorelease_last_success_timestamp_seconds)
        for: 5m
        annotations:
          summary: "No good pass of autorelease for 10 minutes. See its pass_failed events."
      - alert: AutoreleaseBacklog
        expr: sum by (instance, schedd) (autorelease_jobs{reason=~"max_releases|out_of_time"}) > 0
        for: 30m
        annotations:
          summary: "Jobs on {{ $labels.schedd }} are held faster than passes let them go. Increase max_releases or --timeout."
      - alert: AutoreleaseRefused
        expr: sum by (instance, schedd) (autorelease_jobs{reason="refused"}) > 0
        for: 10m
        annotations:
          summary: "{{ $labels.schedd }} refuses changes to {{ $value }} jobs. Run autorelease check."
      - alert: AutoreleaseStoppedByTheSite
        expr: autorelease_jobs_given_up{reason=~"limit_not_lifted|cannot_foresee|system_max_releases"} > 0
        for: 1h
        annotations:
          summary: "{{ $value }} jobs on {{ $labels.schedd }} are stopped as {{ $labels.reason }}, which their owners cannot mend."
      - alert: AutoreleaseNoticesFail
        expr: autorelease_jobs_with_a_failed_notice > 0
        for: 1h
        annotations:
          summary: "The owners of {{ $value }} jobs on {{ $labels.schedd }} cannot be told. See the pass_failed events."
