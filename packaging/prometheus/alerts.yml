groups:
  - name: lockstep
    rules:
      - alert: LockstepDown
        expr: absent(lockstep_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Lockstep is being scraped, so nothing follows Consul.

      - alert: LockstepCannotUseConsul
        expr: lockstep_consul_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Consul is unreachable from {{ $labels.instance }}, or refuses its token."
          description: "/v1/health gives the reason, and `lockstep doctor` the fix."

      - alert: LockstepTaskOutOfStep
        expr: >
          lockstep_task_out_of_step_seconds > 900
          unless ignoring (phase) lockstep_task_phase{phase="disabled"}
          unless ignoring (code) lockstep_task_gated{code=~"frozen|paused"}
        for: 2m # in which a task catches up after a freeze
        labels: { severity: critical }
        annotations:
          summary: "Task {{ $labels.task }} has been out of step with Consul for over 15 minutes."
          description: "See `lockstep task show {{ $labels.task }}`."

      - alert: LockstepDisabledTaskOutOfStep
        expr: lockstep_task_out_of_step_seconds > 3600 and ignoring (phase) lockstep_task_phase{phase="disabled"}
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} is disabled, and has been out of step with Consul for over an hour."

      - alert: LockstepPausedTaskOutOfStep
        expr: lockstep_task_out_of_step_seconds > 3600 and ignoring (code) lockstep_task_gated{code="paused"}
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} is paused, and has been out of step with Consul for over an hour."

      - alert: LockstepTaskFailing
        expr: lockstep_task_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} has been failing for 5 minutes."
          description: "See `lockstep task show {{ $labels.task }}`."

      - alert: LockstepTaskHeld
        expr: lockstep_task_held == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Task {{ $labels.task }} is held, and may need a decision."
          description: "See `lockstep task show {{ $labels.task }}`."

      - alert: LockstepTaskDrifted
        expr: lockstep_task_drifted == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The infrastructure of task {{ $labels.task }} was changed outside Terraform."

      - alert: LockstepChangesAreSlow
        # More than a tenth of a task's changes, and at least three, took over a minute. Raise le for a task whose buffer_period is longer.
        expr: >
          sum by (task) (increase(lockstep_change_to_applied_seconds_count[1h]))
            - sum by (task) (increase(lockstep_change_to_applied_seconds_bucket{le=~"60(\\.0)?"}[1h]))
          > clamp_min(sum by (task) (increase(lockstep_change_to_applied_seconds_count[1h])) / 10, 2.5)
        labels: { severity: warning }
        annotations:
          summary: "Changes take over a minute to reach the device of task {{ $labels.task }}."
          description: "The dashboard's page for the task shows where its runs' time goes."

      - alert: LockstepSessionsLost
        expr: sum by (instance) (increase(lockstep_sessions_invalidated_total[1h])) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its Consul sessions."

      - alert: LockstepQueueBacklog
        expr: min_over_time(lockstep_queue_depth[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tasks on {{ $labels.instance }} have been queueing for 15 minutes."
          description: Raise max_parallel_tasks or the buffer period, or add a member.
