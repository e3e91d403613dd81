# Alerts on `berth serve --metrics`. docs/on-call.md says what to do about each.
#
# Each names its node: by the label `node` if your scrape configuration adds that, and else by
# `instance`. BerthServerDown needs "berth" in the name of the scrape job.
groups:
  - name: berth
    rules:
      - alert: BerthServerDown
        expr: up{job=~".*berth.*"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: The Berth server does not answer, so its models do not either."
      - alert: BerthChipOutOfService
        expr: berth_chip_state{state="FAILED"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.chip }} is out of service."
      - alert: BerthChipAbsent
        expr: berth_chip_state{state="ABSENT"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: No driver has the card of {{ $labels.chip }}."
      - alert: BerthRecoveryIsSlow
        expr: berth_chip_state{state="RECOVERING"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.chip }} has been recovering for 5 minutes."
      - alert: BerthChipKeepsFailing
        expr: increase(berth_chip_faults_total[1h]) >= 3 or berth_chip_recoveries_left <= 2
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.chip }} fails often."
      - alert: BerthModelFailed
        expr: berth_model_state{state="FAILED"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} takes no requests."
      - alert: BerthModelSuspended
        expr: berth_model_state{state="SUSPENDED"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} has no place, because its chip is drained."
      - alert: BerthReplicaIsMissing
        expr: berth_model_replicas_ready < berth_model_replicas and berth_model_replicas_ready > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} serves with too few replicas."
      - alert: BerthAnswersMayBeWrong
        expr: increase(berth_model_requests_suspect_total[10m]) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} answered from a chip that then failed a probe."
      - alert: BerthRequestsAreWaiting
        expr: berth_model_queue_depth{queue="admission"} > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} has a standing queue."
      - alert: BerthKvIsThrashing
        expr: increase(berth_model_preemptions_total[10m]) > 0.1 * increase(berth_model_requests_total[10m])
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: {{ $labels.model }} often replays sequences."
      - alert: BerthCallsAreRefused
        expr: sum without (protocol, status) (increase(berth_calls_total{status=~"UNAUTHENTICATED|PERMISSION_DENIED"}[10m])) > 100
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.node $labels.instance }}: Over 100 calls were refused access in 10 minutes."
