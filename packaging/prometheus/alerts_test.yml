rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'lockstep_task_held{task="web"}', values: 0 0 1 1 1 1 }
    alert_rule_test:
      - { eval_time: 3m, alertname: LockstepTaskHeld, exp_alerts: [] }
      - eval_time: 5m
        alertname: LockstepTaskHeld
        exp_alerts:
          - exp_labels: { severity: warning, task: web }
            exp_annotations:
              summary: Task web is held, and may need a decision.
              description: See `lockstep task show web`.
