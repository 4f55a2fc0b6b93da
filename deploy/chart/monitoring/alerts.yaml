# Every projector, active or not, exports the fleet's gauges, so rules take the max over replicas.
groups:
  - name: vacate-fleet
    rules:
      - alert: VacateFleetUnobserved
        expr: absent(vacate_projector_running)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No projector that reaches Postgres is being scraped. Run `vacate doctor`.
      - alert: VacateProjectorBehind
        expr: max without (instance, pod) (vacate_projector_lag_seconds) > 10
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No eviction starts, because the inputs are unread. Check Kafka and the projector's log.
      - alert: VacateEventsUnpublished
        expr: >-
          max without (instance, pod) (vacate_log_position offset 5m)
          > max without (instance, pod) (vacate_published_position)
        labels: {severity: critical}
        annotations:
          summary: Events do not reach Kafka, so requesters get no answers. Run `vacate doctor`.
      - alert: VacateNoReconciler
        expr: max without (instance, pod) (vacate_reconciler_running) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No reconciler runs for {{ $labels.cluster }}.
      - alert: VacateClusterUnreachable
        expr: max without (instance, pod) (vacate_cluster_up == 0 and vacate_reconciler_running == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The reconciler cannot work on {{ $labels.cluster }}. See `vacate get clusters`.
      - alert: VacatePausedItself
        expr: max without (instance, pod) (vacate_pauses{paused_by="vacate"}) > 0
        labels: {severity: critical}
        annotations:
          summary: vacate paused a {{ $labels.scope }}, and waits for a person. See `vacate get pauses`.
      - alert: VacateLeftPaused
        expr: max without (instance, pod) (vacate_pauses{paused_by="person"}) > 0
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.scope }} has been paused for 12 hours. See `vacate get pauses`.
      - alert: VacateNeedsAPerson
        expr: max without (instance, pod) (vacate_longest_wait_seconds{waiting_helps="false", kind!="Paused"}) > 1800
        labels: {severity: warning}
        annotations:
          summary: In {{ $labels.cluster }}, waiting will not clear {{ $labels.kind }}. See `vacate why`.
      - alert: VacateWaitingLong
        expr: >-
          max without (instance, pod) (vacate_longest_wait_seconds{
            waiting_helps="true", kind!~"Paused|Window|Budget|Rate|NodeLimit"}) > 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: In {{ $labels.cluster }}, {{ $labels.kind }} has lasted 6 hours. See `vacate why`.
      - alert: VacateDeadlineMissed
        expr: sum without (instance, pod, type) (increase(vacate_events_total{type="dev.vacate.request.deadline-missed.v1"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A request's deadline passed with pods left. See `vacate get requests`.
      - alert: VacateMessagesRejected
        expr: sum without (instance, pod, type) (increase(vacate_events_total{type="dev.vacate.rejected.v1"}[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: A producer keeps sending what vacate refuses. See `vacate get rejections`.
  - name: vacate-processes
    rules:
      - alert: VacateProcessDown
        expr: up{job="vacate"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: VacatePostgresUnreachable
        expr: vacate_postgres_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Postgres, so it does nothing."
      - alert: VacateCallsRefused
        expr: sum without (instance, pod, method, code) (rate(vacate_api_responses_total{code=~"401|403"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} keeps refusing vacate's calls. Run `vacate doctor`."
