groups:
  - name: narthex
    rules:
      - alert: NarthexClusterWouldLock
        expr: max by (verdict) (narthex_lockout_verdict{verdict=~"locks|at-risk"}) == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: This cluster may not restart after losing its nodes.
          description: Run "narthex check" for the loop and "narthex seal --apply" to cure it. Rotate no nodes until then.
      - alert: NarthexRecoveryUnknown
        expr: max(narthex_lockout_verdict{verdict="unknown"}) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Whether this cluster restarts depends on something that cannot be seen.
          description: Run "narthex check", and put what you know in the chart's lockout.assume.
      - alert: NarthexLockoutCheckStopped
        expr: time() - max(narthex_lockout_check_timestamp_seconds) > 6 * 3600 or absent(narthex_lockout_check_timestamp_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Narthex is not checking this cluster for lockouts.
          description: The leader's log has the error.
