# Example alert rules for the control plane's /metrics, scraped as the job "duto".
groups:
  - name: duto
    rules:
      - alert: DutoDown
        expr: up{job="duto"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The control plane does not answer, so no node is scaled or watched.

      - alert: DutoKafkaDown
        expr: duto_kafka_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer. Inputs refuse new messages.

      - alert: DutoDiskLow
        expr: duto_disk_low == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The bundled broker's disk is filling. See: duto status"

      - alert: DutoDiskFull
        expr: duto_disk_free_bytes < 1.1 * duto_disk_reserve_bytes
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The bundled broker's disk is nearly full, and Inputs are held back.

      - alert: DutoNodeFailing
        expr: duto_node_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} is failing. See: duto status {{ $labels.pipeline }}"

      - alert: DutoNodeStalled
        expr: duto_node_stalled == 1 unless duto_node_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} has lag and makes no progress."

      - alert: DutoOutOfMemory
        expr: increase(duto_memory_restarts_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} keeps being restarted at its memory limit."

      - alert: DutoUnreadNearLimit
        expr: duto_topic_unread_ratio > 0.5
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} is at {{ $value | humanizePercentage }} of max_unread, past which messages are dropped."

      - alert: DutoSourceKeepsLog
        expr: duto_source_retained_bytes > 5 * 1024^3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The source of {{ $labels.pipeline }} n{{ $labels.node }} keeps {{ $value | humanize1024 }}B of WAL for it."

      - alert: DutoRemovalPending
        expr: duto_removals_pending > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A removed node may have left a replication slot, which keeps WAL. See: duto removals"

      - alert: DutoFallingBehind
        expr: deriv(duto_lag_messages[10m]) > 0 and duto_lag_messages > 10000 and duto_node_paused == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} is falling behind. See: duto events {{ $labels.pipeline }}"

      - alert: DutoDeadLetters
        expr: increase(duto_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} has rejected messages. See: duto dead-letters {{ $labels.pipeline }}"

      - alert: DutoRestarting
        expr: increase(duto_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} n{{ $labels.node }} keeps crashing. See: duto logs {{ $labels.pipeline }}"

      - alert: DutoMedallionRunFailed
        expr: duto_medallion_last_run_failed == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The last run of {{ $labels.project }} failed, so marts may be stale. See: duto medallion runs {{ $labels.project }}"
