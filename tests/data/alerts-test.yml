# For promtool test rules. A pass writes each series once a minute.
rule_files: [alerts.yml]
tests:
  - name: a campus with many jobs at their cap, on which all is well
    input_series:
      - {series: 'autorelease_last_success_timestamp_seconds{schedd="ap"}', values: 0+60x200}
      - {series: 'autorelease_jobs_given_up{schedd="ap", reason="max_memory"}', values: 300x200}
      - {series: 'autorelease_jobs_needing_a_person{schedd="ap", resource="memory"}', values: 300x200}
      - {series: 'autorelease_jobs{schedd="ap", reason="max_releases"}', values: 9x20 0x180}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3h, exp_samples: []}
  - name: each thing that an admin can act on
    input_series:
      - {series: 'autorelease_last_success_timestamp_seconds{schedd="ap"}', values: 0x200}
      - {series: 'autorelease_jobs{schedd="ap", reason="out_of_time"}', values: 5x200}
      - {series: 'autorelease_jobs{schedd="ap", reason="refused"}', values: 2x200}
      - {series: 'autorelease_jobs_given_up{schedd="ap", reason="limit_not_lifted"}', values: 3x200}
      - {series: 'autorelease_jobs_with_a_failed_notice{schedd="ap"}', values: 4x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="AutoreleaseStalled"}', value: 1}
          - {labels: '{alertname="AutoreleaseRefused"}', value: 1}
      - expr: count(ALERTS{alertstate="firing", schedd="ap"})
        eval_time: 61m
        exp_samples: [{labels: '{}', value: 5}]
    alert_rule_test:
      - alertname: AutoreleaseStoppedByTheSite
        eval_time: 3h
        exp_alerts:
          - exp_labels: {schedd: ap, reason: limit_not_lifted}
            exp_annotations: {summary: "3 jobs on ap are stopped as limit_not_lifted, which their owners cannot mend."}
  - name: no file at all
    input_series: []
    promql_expr_test:
      - expr: count(ALERTS{alertname="AutoreleaseStalled", alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{}', value: 1}]
