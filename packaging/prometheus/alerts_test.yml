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
  - interval: 1m
    input_series:
      - { series: 'lockstep_task_out_of_step_seconds{task="paused"}', values: "4000" }
      - { series: 'lockstep_task_phase{task="paused",phase="disabled"}', values: "1" }
    alert_rule_test:
      - { eval_time: 1m, alertname: LockstepTaskOutOfStep, exp_alerts: [] }
      - eval_time: 1m
        alertname: LockstepDisabledTaskOutOfStep
        exp_alerts:
          - exp_labels: { severity: warning, task: paused }
            exp_annotations:
              summary: Task paused is disabled, and has been out of step with Consul for over an hour.
  - interval: 1m
    input_series:
      - { series: 'lockstep_task_out_of_step_seconds{task="frozen"}', values: 4000x5 }
      - { series: 'lockstep_task_gated{task="frozen",code="frozen"}', values: 1x5 }
      - { series: 'lockstep_task_out_of_step_seconds{task="stuck"}', values: 4000x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: LockstepPausedTaskOutOfStep, exp_alerts: [] }
      - eval_time: 4m
        alertname: LockstepTaskOutOfStep
        exp_alerts:
          - exp_labels: { severity: critical, task: stuck }
            exp_annotations:
              summary: Task stuck has been out of step with Consul for over 15 minutes.
              description: See `lockstep task show stuck`.
  - interval: 1m
    input_series:
      - { series: 'lockstep_change_to_applied_seconds_count{task="slow"}', values: 0+1x60 }
      - { series: 'lockstep_change_to_applied_seconds_bucket{task="slow",le="60.0"}', values: 0+0.5x60 }
      - { series: 'lockstep_change_to_applied_seconds_count{task="quick"}', values: 0+1x60 }
      - { series: 'lockstep_change_to_applied_seconds_bucket{task="quick",le="60"}', values: 0+0.95x60 }
      - { series: 'lockstep_change_to_applied_seconds_count{task="held-once"}', values: 0x30 1x30 }
      - { series: 'lockstep_change_to_applied_seconds_bucket{task="held-once",le="60"}', values: 0x60 }
    alert_rule_test:
      - eval_time: 60m
        alertname: LockstepChangesAreSlow
        exp_alerts:
          - exp_labels: { severity: warning, task: slow }
            exp_annotations:
              summary: Changes take over a minute to reach the device of task slow.
              description: The dashboard's page for the task shows where its runs' time goes.
