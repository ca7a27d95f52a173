# Prometheus's alert rules for kcached. They expect the daemons to be scraped by a job named "kcache".
# Nothing here is critical, because programs compile by themselves when the cache fails.
groups:
  - name: kcache
    rules:
      - record: instance:kcache_requests:increase15m
        expr: |
          increase(kcache_hits_total[15m]) + increase(kcache_misses_total[15m]) + increase(kcache_joined_total[15m])
            + increase(kcache_declined_total[15m]) + increase(kcache_errors_total[15m])

      - alert: KcacheNotScraped
        expr: absent(up{job="kcache"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in the job "kcache".
          description: A daemon that stops would not be noticed. Add the job, or change its name in these rules.

      - alert: KcacheDown
        expr: up{job="kcache"} == 0 or kcache_answering == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kcached on {{ $labels.instance }} does not answer.
          description: Programs there compile without the shared cache. Read the daemon's log.

      - alert: KcacheNotStoring
        expr: kcache_store_ok == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: kcached on {{ $labels.instance }} cannot store entries.
          description: New kernels are compiled again each time. "cachectl doctor" says why. The disk may be full.

      - alert: KcacheDamagedEntries
        expr: increase(kcache_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: Entries on {{ $labels.instance }} have failed their checksum.
          description: They were not served. Check the disk, and run "cachectl verify".

      - alert: KcacheStoreTooSmall
        expr: increase(kcache_evicted_total[1h]) > kcache_entries
        for: 30m
        labels: {severity: info}
        annotations:
          summary: kcached on {{ $labels.instance }} evicts more entries in an hour than it holds.
          description: Raise max_size, or look in "cachectl stats" for a user whose kernels never repeat.

      # The next two need at least ten such requests, so that one mistake on an idle node is not an alert.
      - alert: KcacheManyErrors
        expr: |
          (increase(kcache_errors_total[15m]) >= 10) / instance:kcache_requests:increase15m > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, {{ $value | humanizePercentage }} of requests end in an error.
          description: They are invalid, or their compiles crash, time out or run out of memory. The log says which.

      - alert: KcacheManyDeclines
        expr: |
          (increase(kcache_declined_total[15m]) >= 10) / instance:kcache_requests:increase15m > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, {{ $value | humanizePercentage }} of requests are declined.
          description: Those programs compile by themselves. The log names the reason, such as a limit or a toolkit.

      - alert: KcacheSlowHits
        expr: |
          histogram_quantile(0.99, rate(kcache_hit_latency_seconds_bucket[15m])) > 0.25
            and increase(kcache_hit_latency_seconds_count[15m]) >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, one hit in a hundred takes {{ $value | humanizeDuration }} or more.
          description: Check that the daemon gets processor time, and that its store is on a local disk.

      - alert: KcacheLongQueue
        expr: histogram_quantile(0.9, rate(kcache_queue_wait_seconds_bucket[15m])) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, one compile in ten waits {{ $value | humanizeDuration }} for a worker.
          description: Raise workers, or warm the cache. "cachectl top" shows whose compiles are waiting.

      - alert: KcacheClusterDown
        expr: kcache_cluster_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: kcached on {{ $labels.instance }} cannot use its cluster.
          description: The node works alone meanwhile. "cachectl doctor" says what is wrong.

      - alert: KcacheClusterRejects
        expr: increase(kcache_cluster_rejected_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: kcached on {{ $labels.instance }} has found forged or damaged values in its cluster.
          description: They were not served. Find out who else can write there.
