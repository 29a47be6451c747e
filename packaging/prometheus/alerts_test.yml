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
