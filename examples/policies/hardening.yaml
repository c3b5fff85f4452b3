# A stricter policy on trial: it warns pods' authors and changes nothing. Set
# mode to Enforce when the warnings have stopped.
apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata:
  name: hardening
spec:
  order: 200
  mode: Warn
  match:
    namespaceSelector:
      matchLabels: {tier: untrusted}
  steps:
  - uses: securityDefaults
  - uses: podSecurity
    with: {level: restricted, version: v1.34}
  - name: memory-limits
    uses: require
    with:
      expression: object.spec.containers.all(c, c.resources.?limits.memory.hasValue())
      field: spec.containers
      message: every container needs a memory limit
