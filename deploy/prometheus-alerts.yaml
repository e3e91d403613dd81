# Example alerts on `berth serve --metrics`. docs/operations.md says what to do about each.
groups:
  - name: berth
    rules:
      - alert: BerthChipOutOfService
        expr: berth_chip_state{state="FAILED"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.chip }} is out of service. See `berth health`."
      - alert: BerthChipAbsent
        expr: berth_chip_state{state="ABSENT"} == 1
        labels: {severity: page}
        annotations:
          summary: "No driver has the card of {{ $labels.chip }}. See `berth health`."
      - alert: BerthModelFailed
        expr: berth_model_state{state="FAILED"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.model }} takes no requests. See `berth models`."
      - alert: BerthRecoveryIsSlow
        expr: berth_chip_state{state="RECOVERING"} == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.chip }} has been recovering for 5 minutes. See `berth events`."
      - alert: BerthChipKeepsFailing
        expr: increase(berth_chip_resets_total[1h]) >= 3 or berth_chip_recoveries_left <= 2
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.chip }} is reset often. Consider `berth drain`."
      - alert: BerthRequestsAreWaiting
        expr: berth_model_queue_depth{queue="admission"} > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }} has a standing queue. It may need more --kv-tokens."
      - alert: BerthKvIsThrashing
        expr: increase(berth_model_preemptions_total[10m]) > 0.1 * increase(berth_model_requests_total[10m])
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.model }} often replays sequences. Give it more --kv-tokens."
