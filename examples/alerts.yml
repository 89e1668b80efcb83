# Prometheus alert rules for spillq.metrics. They fire on age rather than depth: 10,000 messages are
# a second's work for one queue and a day's for another, but a wait means the same everywhere.
# Set the thresholds from each queue's latency budget.
groups:
  - name: spillq
    rules:
      - alert: SpillqMessagesAreOld
        expr: spillq_queue_oldest_age_seconds > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} has kept a message waiting for {{ $value | humanizeDuration }}."

      - alert: SpillqQueueIsFallingBehind
        expr: |
          spillq_queue_oldest_age_seconds > 300
          and deriv(spillq_queue_oldest_age_seconds[10m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The wait in {{ $labels.queue }} is {{ $value | humanizeDuration }}, and growing."

      # A queue that drops its oldest messages never looks old.
      - alert: SpillqQueueIsShedding
        expr: |
          rate(spillq_queue_rejected_messages_total[5m])
          + sum without (reason) (rate(spillq_queue_removed_messages_total{reason=~"dropped|expired"}[5m]))
          > 0.01 * rate(spillq_queue_enqueued_messages_total[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} is shedding {{ $value | humanize }} messages a second."

      - alert: SpillqDeadLettersAreLost
        expr: increase(spillq_queue_dead_letters_lost_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Dead letters from {{ $labels.queue }} have nowhere to go."

      - alert: SpillqProducersAreHeldBack
        expr: spillq_store_alarm == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.kind }} alarm is raised."

      - alert: SpillqStoreIsDown
        expr: spillq_store_up == 0
        labels: { severity: critical }
        annotations:
          summary: "The store is closed, or has failed."
